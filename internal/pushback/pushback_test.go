package pushback

import (
	"context"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	clientmetrics "k8s.io/client-go/tools/metrics"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

type overloaded struct{}

func (overloaded) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"1"}}, Body: http.NoBody}, nil
}

type counter struct{ pushed int }

func (c *counter) PushedBack()                { c.pushed++ }
func (c *counter) ServerIsBusy(time.Duration) {}

type countedDurations struct{ count int }

func (c *countedDurations) Observe(context.Context, string, url.URL, time.Duration) { c.count++ }

func TestClientMetricsAreStillCounted(t *testing.T) {
	// controller-runtime has no metric of durations before 0.25, so this one stands for it.
	installed, observed := clientmetrics.RequestLatency.(durations), &countedDurations{}
	clientmetrics.RequestLatency = durations{observed}
	defer func() { clientmetrics.RequestLatency = installed }()
	total := func(name string) (sum float64) {
		families, err := metrics.Registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		for _, family := range families {
			for _, m := range family.GetMetric() {
				if family.GetName() == name {
					sum += m.GetCounter().GetValue()
				}
			}
		}
		return sum
	}
	const attempts = "rest_client_requests_total"
	outer, inner := &counter{}, &counter{}
	attemptsBefore := total(attempts)
	synctest.Test(t, func(t *testing.T) {
		content := rest.ClientContentConfig{Negotiator: runtime.NewClientNegotiator(scheme.Codecs, schema.GroupVersion{})}
		request := rest.NewRequestWithClient(&url.URL{Scheme: "http", Host: "server.invalid"}, "", content, &http.Client{Transport: overloaded{}})
		_ = request.Verb("PATCH").MaxRetries(2).Do(Listen(Listen(t.Context(), outer), inner))
	})
	if a, r := total(attempts)-attemptsBefore, observed.count; a != 3 || r != 1 {
		t.Errorf("%v attempts and %v requests were counted, want 3 and 1", a, r)
	}
	// Each 429, and the request as a whole for its two seconds.
	if outer.pushed != 4 || inner.pushed != 4 {
		t.Errorf("the listeners heard of pushback %d and %d times, want 4", outer.pushed, inner.pushed)
	}
}
