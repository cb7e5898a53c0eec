package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/espalier/espalier/workflow"
)

// liveVertex is a vertex with its state, if a primary was named.
type liveVertex struct {
	workflow.Vertex
	State   workflow.State `json:"state,omitempty"`
	Reason  string         `json:"reason,omitempty"`
	Unknown bool           `json:"unknown,omitempty"`
}

func (o *operator[P]) graph() *cobra.Command {
	command := &cobra.Command{
		Use:   "graph [NAME]",
		Short: "Draw the workflow, and for a named primary each dependent's state",
		Args:  arguments(0, 1, "one name at most, as NAME or KIND/NAME"),
	}
	where, output := targetFlags(command, primaryNamespaceHelp), formatFlag(command, "tree", "mermaid", "dot", "json", "yaml")
	command.RunE = func(command *cobra.Command, args []string) error {
		var live workflow.Result
		if len(args) > 0 {
			_, explanation, err := o.explainByName(command.Context(), where, args[0])
			if err != nil {
				return err
			}
			for _, note := range explanation.Notes {
				warn(command, "%s", note)
			}
			live.Outcomes = explanation.Outcomes
		}
		out := command.OutOrStdout()
		if output.isData() {
			vertices := []liveVertex{}
			for _, v := range o.w.GraphFor(live.Outcomes...) {
				outcome := live.Of(v.Name)
				vertices = append(vertices, liveVertex{v, outcome.State, outcome.Reason, outcome.Unknown})
			}
			return output.write(out, map[string]any{"workflow": o.w.Name(), "dependents": vertices})
		}
		picture := map[string]workflow.Format{"tree": workflow.Tree, "mermaid": workflow.Mermaid, "dot": workflow.DOT}[output.name]
		if picture == workflow.Tree && newPrinter(out).coloured {
			picture = workflow.ColorTree
		}
		_, err := io.WriteString(out, o.w.Draw(picture, live.Outcomes...))
		return err
	}
	return command
}
