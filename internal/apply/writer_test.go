package apply_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/espalier/espalier/internal/apply"
	"github.com/espalier/espalier/matcher"
)

func secret(t *testing.T, password string) *matcher.Desired {
	t.Helper()
	content, err := matcher.Normalize(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "b"},
		StringData: map[string]string{"password": password},
	}, corev1.SchemeGroupVersion.WithKind("Secret"))
	if err != nil {
		t.Fatal(err)
	}
	d, err := matcher.New(content)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestOnTheFakeClient(t *testing.T) {
	builders := map[string]func() *fake.ClientBuilder{
		"stock":          fake.NewClientBuilder,
		"managed fields": func() *fake.ClientBuilder { return fake.NewClientBuilder().WithReturnManagedFields() },
	}
	type counting interface{ WithGlobalResourceVersionCounter() *fake.ClientBuilder } // since controller-runtime 0.25
	if _, can := any(fake.NewClientBuilder()).(counting); can {
		builders["global counter"] = func() *fake.ClientBuilder {
			return any(fake.NewClientBuilder()).(counting).WithGlobalResourceVersionCounter()
		}
	}
	forms := map[string]func() client.Object{
		"typed":        func() client.Object { return &corev1.Secret{} },
		"unstructured": func() client.Object { return &unstructured.Unstructured{} },
	}
	for name, builder := range builders {
		for form, newObject := range forms {
			t.Run(name+"/"+form, func(t *testing.T) {
				writes := 0
				c := builder().WithInterceptorFuncs(interceptor.Funcs{
					Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, p client.Patch, opts ...client.PatchOption) error {
						writes++
						return c.Patch(ctx, obj, p, opts...)
					},
				}).Build()
				w := apply.Writer{Client: c, Reader: c, Manager: "us", PreviousManagers: []string{"old"}, New: newObject}
				check := func(written apply.Written, err error, d *matcher.Desired, wantWrites int) {
					t.Helper()
					if err != nil {
						t.Fatal(err)
					}
					verdict, err := d.Compare(written.Object, "us", written.Remember)
					if err != nil || verdict.Changed || verdict.Drift != nil || writes != wantWrites ||
						written.Remember != (matcher.Record{}) || matcher.Recorded(written.Object).Residue != "" {
						t.Fatalf("%d writes, %+v, %v: %+v", writes, verdict, err, written)
					}
				}

				one, two := secret(t, "one"), secret(t, "two")
				created, err := w.Create(t.Context(), one)
				check(created, err, one, 1)
				updated, err := w.Update(t.Context(), two, created.Object, apply.UpdateOptions{Lock: true})
				check(updated, err, two, 2)

				if _, err := w.Create(t.Context(), one); !errors.Is(err, apply.ErrStale) {
					t.Errorf("a second create: %v", err)
				}
				if _, err := w.Update(t.Context(), one, created.Object, apply.UpdateOptions{Lock: true}); !errors.Is(err, apply.ErrStale) {
					t.Errorf("a locked update of an old version: %v", err)
				}
			})
		}
	}
}

func TestErrorsAreShortAndStable(t *testing.T) {
	invalid := func(errs ...*field.Error) *apierrors.StatusError {
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Secret"}, "b", errs)
	}
	spec := field.NewPath("spec")
	goSyntax := invalid(field.Required(spec, ""))
	goSyntax.ErrStatus.Details.Causes[0].Message = `Invalid value: core.Spec{Name:"a}: b", Size:(*int32)(0xc000123456)}: field is immutable`
	var many []*field.Error
	for _, name := range strings.Fields("g f e d c b a") {
		many = append(many, field.Required(spec.Child(name), ""))
	}
	tests := []struct {
		err  error
		want string
	}{
		{goSyntax, "spec cannot change; revert it, or set Recreate"},
		{invalid(field.Invalid(spec, corev1.PodSpec{Hostname: "a: b"}, "is wrong: very")), "spec: Invalid value: is wrong: very"},
		{invalid(field.Invalid(spec, -1, "too small")), "spec: Invalid value: -1: too small"},
		{invalid(field.Invalid(spec, "hunter2", "too weak\nsee this diff")), `spec: Invalid value: "[hidden]": too weak`},
		{invalid(many...), "spec.a: Required value; spec.b: Required value; spec.c: Required value; spec.d: Required value; spec.e: Required value; and 2 more"},
		{apierrors.NewBadRequest("errors:\n  .b: aHVudGVyMg==\n  .a: wrong"), "errors: .a: wrong .b: [hidden]"},
	}
	for _, tt := range tests {
		w := apply.Writer{Manager: "us", New: func() client.Object { return &corev1.Secret{} }}
		w.Client = fake.NewClientBuilder().WithInterceptorFuncs(interceptor.Funcs{
			Patch: func(context.Context, client.WithWatch, client.Object, client.Patch, ...client.PatchOption) error {
				return tt.err
			},
		}).Build()
		live := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "b", ResourceVersion: "1"}}
		w.Reader = fake.NewClientBuilder().WithObjects(live).Build()
		_, err := w.Update(t.Context(), secret(t, "hunter2"), live, apply.UpdateOptions{Changed: true})
		if err == nil || err.Error() != tt.want || apierrors.ReasonForError(err) != apierrors.ReasonForError(tt.err) {
			t.Errorf("got  %v\nwant %s", err, tt.want)
		}
	}
}
