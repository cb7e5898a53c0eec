package apply

import (
	"context"
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/matcher"
)

// NeedsPlainCreate recognises an aggregated API that does not let our apply create an object: it
// objects to the resourceVersion, with any code, or it applies only to objects that exist.
func NeedsPlainCreate(err error) bool {
	refusal, is := errors.AsType[*apierrors.StatusError](err)
	if !is {
		return false
	}
	if details := refusal.Status().Details; apierrors.IsNotFound(err) {
		return details == nil || details.Kind != "namespaces"
	}
	return strings.Contains(strings.ToLower(err.Error()), "resourceversion")
}

// createPlainly creates the object, which also fails if one exists, and then makes its fields those of an apply.
func (w Writer) createPlainly(ctx context.Context, d *matcher.Desired) (Written, error) {
	body, err := d.Object(nil)
	if err != nil {
		return Written{}, err
	}
	putRecord(body, matcher.Record{Digest: d.Digest()})
	err = w.Client.Create(ctx, body, client.FieldOwner(w.clearingManager()), client.FieldValidation(metav1.FieldValidationStrict))
	if err != nil {
		return Written{}, explain(d, nil, err)
	}
	created := w.target(body)
	text, err := body.MarshalJSON()
	if err = errors.Join(err, json.Unmarshal(text, created)); err != nil {
		return Written{}, err
	}
	w.PreviousManagers = nil
	written, err := w.Update(ctx, d, created, UpdateOptions{Lock: true})
	if written.Object == nil {
		written.Object = created
	}
	return written, err
}
