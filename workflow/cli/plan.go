package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/manifest"
	"github.com/espalier/espalier/workflow"
)

// plansAtOnce bounds the load on the API server.
const plansAtOnce = 4

func (o *operator[P]) plan() *cobra.Command {
	command := &cobra.Command{
		Use:   "plan [NAME... | -f FILE | -A]",
		Short: "Show what the next pass would create, update, recreate and delete",
		Long: `Show what the next pass would create, update, recreate and delete: for the named
primaries, for edited manifests, or for all primaries in the namespace. Every write is a dry run.

The exit code is 0 if nothing would change, 1 if something would, and 2 if anything failed.`,
	}
	where, output := targetFlags(command, primaryNamespaceHelp), formatFlag(command, "text", "json", "yaml")
	files := fileFlag(command, "Primaries to plan for in place of the stored ones")
	everywhere := command.Flags().BoolP("all-namespaces", "A", false, "Plan for the primaries of all namespaces")
	command.RunE = func(command *cobra.Command, names []string) error {
		if len(names) > 0 && len(*files) > 0 || *everywhere && len(names)+len(*files) > 0 {
			return errors.New("plan takes only one of NAME, -f and -A")
		}
		var in *input
		var err error
		if len(*files) > 0 {
			if in, err = o.read(command, *files); err != nil {
				return err
			}
		}
		c, err := o.connect(where)
		if err != nil {
			return err
		}
		var primaries []P
		switch {
		case in != nil:
			primaries, err = o.dryRunManifests(command, c, in, where.namespace)
		case len(names) > 0:
			primaries = make([]P, len(names))
			for i := 0; i < len(names) && err == nil; i++ {
				primaries[i], err = o.get(command.Context(), c, names[i])
			}
		case *everywhere || c.namespace == "":
			primaries, err = o.list(command.Context(), c, "")
		default:
			if primaries, err = o.list(command.Context(), c, c.namespace); err == nil && primaries == nil {
				warn(command, "There is no %s in namespace %s; -A looks in all.", o.kind.Kind, c.namespace)
			}
		}
		if err != nil {
			return err
		}
		return o.report(command, c, primaries, output)
	}
	return command
}

const unselected = "%s: %s is left out; its labels do not match the workflow's Selector."

// dryRunManifests has the server default and validate each manifest.
func (o *operator[P]) dryRunManifests(command *cobra.Command, c *connection, in *input, flag string) (primaries []P, _ error) {
	if err := in.place(c.namespace != "", flag, c.namespace); err != nil {
		return nil, err
	}
	for _, d := range in.others {
		warn(command, "%s: %s is left out; a plan sees the cluster's.", d.File, d)
	}
	var errs []error
	for _, d := range in.primaries {
		var primary P
		stored, err := edited(command.Context(), c, d)
		if err == nil {
			primary, err = typed(o.w.NewPrimary(), stored)
		}
		switch {
		case err != nil:
			errs = append(errs, d.Wrap(err))
		case o.w.Selects(primary):
			primaries = append(primaries, primary)
		default:
			warn(command, unselected, d.File, d)
		}
	}
	return primaries, errors.Join(errs...)
}

// report plans for each primary and prints the plans. One that fails does not stop the others.
func (o *operator[P]) report(command *cobra.Command, c client.Client, primaries []P, output *format) error {
	plans, others := make([]plan, len(primaries)), make([]bool, len(primaries))
	var group errgroup.Group
	group.SetLimit(plansAtOnce)
	for i, primary := range primaries {
		group.Go(func() error {
			result, err := o.w.Plan(command.Context(), c, primary)
			if plans[i] = planOf(o.kind.Kind, primary, result); err != nil {
				plans[i].Failed = append(plans[i].Failed, remark{Reason: err.Error()})
			}
			// One that is being deleted is ours outside the Selector too, but only while we have work to do for it.
			others[i] = err == nil && !o.w.Selects(primary) && !plans[i].differs() &&
				!slices.ContainsFunc(result.Outcomes, func(o workflow.Outcome) bool { return !o.Settled })
			return nil
		})
	}
	err := group.Wait()
	for i, other := range slices.Backward(others) {
		if other {
			plans = slices.Delete(plans, i, i+1)
		}
	}
	if output.isData() {
		err = errors.Join(err, output.write(command.OutOrStdout(), map[string]any{"plans": plans}))
	} else {
		newPrinter(command.OutOrStdout()).plans(plans)
	}

	var failed []string
	for _, p := range plans {
		if len(p.Failed) > 0 {
			failed = append(failed, p.String())
		}
	}
	switch {
	case err != nil:
		return err
	case failed != nil:
		return fmt.Errorf("the plan has failures for %s", manifest.Listed(failed))
	case slices.ContainsFunc(plans, plan.differs):
		return errDiffers
	}
	return nil
}
