package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster/proxy"
)

const (
	// patience bounds each wait. It is for 600 pods on a loaded machine.
	patience = 10 * time.Minute
	// quiet is how long the operator must do nothing for a count to be final.
	quiet = time.Second
)

func (d *demo) say(at time.Time, format string, args ...any) {
	fmt.Printf("  %6.2f s  %s\n", at.Sub(d.began).Seconds(), fmt.Sprintf(format, args...))
}

// begin starts the clock and the count of requests again.
func (d *demo) begin(format string, args ...any) {
	d.proxy.Reset()
	d.began, d.told = time.Now(), 0
	d.say(d.began, format, args...)
}

// narrate reads the resource, and prints the operator's new requests and the dependents' new states.
func (d *demo) narrate(ctx context.Context) error {
	err := d.readResource(ctx)
	for _, r := range d.proxy.Requests().Counted()[d.told:] {
		if d.told++; !isStatusWrite(r) {
			d.say(r.Time, "-> %s %s %s", r.Verb, r.Resource, r.Name)
		}
	}
	for _, dependent := range d.search.Status.Dependents {
		if d.states[dependent.Name] != dependent.State {
			d.states[dependent.Name] = dependent.State
			d.say(time.Now(), "%s", strings.TrimSpace(fmt.Sprintf("%-22s %-9s %s", dependent.Name, dependent.State, dependent.Reason)))
		}
	}
	return client.IgnoreNotFound(err)
}

// await narrates until check passes.
func (d *demo) await(ctx context.Context, check func(context.Context) error) error {
	began, deadline := time.Now(), time.After(patience)
	for {
		if err := d.narrate(ctx); err != nil {
			return err
		}
		notYet := check(ctx)
		if notYet == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-d.operator.exited:
			return errors.New("the operator has stopped")
		case <-deadline:
			return fmt.Errorf("after %s, %w", patience, notYet)
		case <-time.After(10*time.Millisecond + time.Since(began)/100): // a long wait needs less precision
		}
	}
}

// finish waits for check, and then for silence. It prints the counts, and returns the requests.
func (d *demo) finish(ctx context.Context, outcome string, check func(context.Context) error) (proxy.Requests, error) {
	if err := d.await(ctx, check); err != nil {
		return nil, err
	}
	d.say(time.Now(), "%s", outcome)

	var last [2]int
	since := time.Now()
	err := d.await(ctx, func(ctx context.Context) error {
		begun, ended := d.operator.passes()
		if d.stuck {
			begun, ended = 0, 0
		}
		if now := [2]int{begun, len(d.proxy.Requests())}; now != last || begun != ended {
			last, since = now, time.Now()
		}
		if time.Since(since) < quiet {
			return errors.New("the operator is still busy")
		}
		return check(ctx)
	})
	if err != nil {
		return nil, err
	}
	all := d.proxy.Requests()
	writes, status := len(dependentWrites(all)), len(all.Writes().Where(isStatusWrite))
	fmt.Printf("  Requests: %d (writes to dependents: %d, to status: %d, other: %d). Events: %d.\n",
		len(all.Counted()), writes, status, len(all.Counted())-writes-status, len(all.Events()))
	return all, nil
}

func isStatusWrite(r proxy.Request) bool { return r.Subresource == "status" }

func dependentWrites(all proxy.Requests) proxy.Requests {
	return all.Writes().Where(func(r proxy.Request) bool { return r.Resource != "opensearches" })
}
