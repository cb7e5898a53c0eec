package primary

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/content"
	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/report"
)

// WritesStatus reports whether the status of such primaries is the workflow's to write.
func WritesStatus(prototype client.Object, gvk schema.GroupVersionKind) bool {
	_, declared := kinds.Field(reflect.TypeOf(prototype), "status")
	_, untyped := prototype.(runtime.Unstructured)
	return (declared || untyped) && !kinds.Native(gvk.GroupKind())
}

// Status returns a copy, one level deep, of a primary's status. It is nil if the kind has none
// of ours, or if it cannot be encoded.
func (k *Kind) Status(primary client.Object) report.Status {
	if !k.HasStatus {
		return nil
	}
	status, _ := k.encodeStatus(primary)
	return status
}

func (k *Kind) encodeStatus(primary client.Object) (report.Status, error) {
	if k.status.Index != nil && k.status.Type.Kind() == reflect.Struct {
		return runtime.DefaultUnstructuredConverter.ToUnstructured(reflect.ValueOf(primary).Elem().FieldByIndex(k.status.Index).Addr().Interface())
	}
	fields, err := content.Unstructured(primary)
	status := report.Status{}
	if stored, is := fields["status"].(map[string]any); is {
		maps.Copy(status, stored)
	}
	return status, err
}

// WriteStatus writes the status of filled, with what finish adds, unless the primary has it already.
func (s *Session) WriteStatus(filled client.Object, finish func(status, before report.Status)) error {
	next, err := s.withStatus(filled, finish)
	if next == nil || err != nil {
		return err
	}
	// The resourceVersion keeps other writers' conditions from being lost.
	err = s.memory.writeStatus(next, func() error { return s.Cluster.Client().Status().Update(s.ctx, next, client.FieldOwner(s.Managers[0])) })
	if err == nil {
		s.note(next)
		return nil
	}
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return err
	}
	switch refreshErr := s.refresh(); {
	case errors.Is(refreshErr, ErrGone):
		return nil
	case refreshErr != nil:
		return refreshErr
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%s has no status subresource; enable it in the CRD", s.GVK.Kind)
	}
	s.outdated.Store(true)
	return nil
}

// withStatus returns the primary to write, or nil if its status would stay as it is.
func (s *Session) withStatus(filled client.Object, finish func(status, before report.Status)) (client.Object, error) {
	before, err := s.encodeStatus(s.Latest())
	status := maps.Clone(before)
	if err == nil && filled != s.Latest() {
		status, err = s.encodeStatus(filled)
	}
	if err != nil {
		return nil, err
	}
	finish(status, before)
	if s.StateField != "" {
		s.memory.mu.Lock()
		if status[s.StateField] = s.memory.state; s.memory.state == "" {
			delete(status, s.StateField)
		}
		s.memory.mu.Unlock()
	}
	if reflect.DeepEqual(before, status) {
		return nil, nil
	}

	// Through the primary's own type, which drops what it has no field for.
	fields, err := content.Unstructured(content.WithoutManagedFields(s.Latest()))
	if err != nil {
		return nil, err
	}
	fields = maps.Clone(fields)
	fields["status"] = status
	next := s.Prototype.DeepCopyObject().(client.Object)
	if u, is := next.(runtime.Unstructured); is {
		fields["metadata"] = runtime.DeepCopyJSONValue(fields["metadata"]) // the client writes to it, and it is the cache's
		u.SetUnstructuredContent(fields)
	} else if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, next); err != nil {
		return nil, err
	}
	after, err := s.encodeStatus(next)
	was, wasErr := json.Marshal(before)
	is, isErr := json.Marshal(after)
	if err := errors.Join(err, wasErr, isErr); err != nil || bytes.Equal(was, is) || len(before)+len(after) == 0 {
		return nil, err
	}
	return next, nil
}
