package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/espalier/espalier/internal/tty"
	"github.com/espalier/espalier/workflow"
)

func (o *operator[P]) explain() *cobra.Command {
	command := &cobra.Command{
		Use:   "explain NAME",
		Short: "Say why a primary is not ready, down to the first cause",
		Args:  arguments(1, 1, "one name, as NAME or KIND/NAME"),
	}
	where, output := targetFlags(command, primaryNamespaceHelp), formatFlag(command, "text", "json", "yaml")
	command.RunE = func(command *cobra.Command, args []string) error {
		primary, explanation, err := o.explainByName(command.Context(), where, args[0])
		if err != nil {
			return err
		}
		if output.isData() {
			return output.write(command.OutOrStdout(), explanation)
		}
		newPrinter(command.OutOrStdout()).explanation(o.describe(primary), primary.GetDeletionTimestamp() != nil, explanation)
		return nil
	}
	return command
}

func (o *operator[P]) explainByName(ctx context.Context, where *target, name string) (primary P, explanation workflow.Explanation, _ error) {
	c, err := o.connect(where)
	if err == nil {
		primary, err = o.get(ctx, c, name)
	}
	if err == nil {
		explanation, err = o.w.Explain(ctx, c, primary)
	}
	return primary, explanation, err
}

func (p printer) explanation(primary string, deleted bool, e workflow.Explanation) {
	switch {
	case e.Ready:
		p.line(tty.Green, "%s is ready.", primary)
	case !deleted && len(e.Causes) > 0 && !slices.ContainsFunc(e.Causes, func(cause workflow.Cause) bool { return !cause.Unknown }):
		p.line(tty.Bold, "%s is not known to be ready.", primary)
	default:
		p.line(tty.Bold, "%s is not ready.", primary)
	}
	for _, note := range e.Notes {
		p.line("", "%s", note)
	}
	for _, cause := range e.Causes {
		colour, state := tty.Yellow, "is "+string(cause.State)
		if cause.State == workflow.Failed {
			colour, state = tty.Red, "has Failed"
		}
		if cause.Unknown {
			state = "is unknown"
		} else if cause.Reported {
			state += ", says the operator"
		}
		p.line("", "")
		p.line(colour, "%s %s: %s", cause.Name, state, cause.Reason)
		for _, detail := range cause.Details {
			p.line("", "  %s", detail)
		}
		for _, chain := range cause.Chains {
			p.line(tty.Faint, "  %s waits for %s", chain[0], strings.Join(chain[1:], ", which waits for "))
		}
	}
}
