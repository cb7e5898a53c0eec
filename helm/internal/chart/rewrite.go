package chart

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"
)

// The functions that a rewritten template calls. The methods of execution say what each does.
const (
	ownPrefix     = "espalier"
	funcBegin     = ownPrefix + "Begin"
	funcText      = ownPrefix + "Text"
	funcPrint     = ownPrefix + "Print"
	funcCheck     = ownPrefix + "Check"
	funcItem      = ownPrefix + "Item"
	funcEnter     = ownPrefix + "Enter"
	funcEnterText = ownPrefix + "EnterText"
	funcLeave     = ownPrefix + "Leave"
)

// rewrite returns a template that prints the same, with its actions on the same lines, and that reports
// to an execution. A whole file is one that Helm renders by itself.
//
//	password: {{ randAlphaNum 16 }}
//	{{espalierText 1 10 0}}password: {{randAlphaNum "password" 0 16 | espalierPrint 1}}
func rewrite(name, text string, wholeFile bool) (string, error) {
	main, trees := parse.New(name), map[string]*parse.Tree{}
	main.Mode = parse.SkipFuncCheck
	if _, err := main.Parse(text, "", "", trees); err != nil {
		return "", err
	}
	delete(trees, name)
	w := &rewriter{source: text, line: 1}
	for i, c := range []byte(text) {
		if c == '\n' {
			w.lineEnds = append(w.lineEnds, i)
		}
	}
	defines := slices.SortedFunc(maps.Values(trees), func(a, b *parse.Tree) int { return cmp.Compare(a.Root.Pos, b.Root.Pos) })
	top := &body{labels: map[string]int{}, blank: parse.IsEmptyTree(main.Root)}
	if wholeFile && !top.blank {
		w.action(funcBegin + " .")
	}
	for _, node := range main.Root.Nodes {
		for ; len(defines) > 0 && defines[0].Root.Pos < node.Position(); defines = defines[1:] {
			w.define(defines[0])
		}
		w.node(top, node)
	}
	for _, define := range defines {
		w.define(define)
	}
	return w.out.String(), nil
}

type rewriter struct {
	source   string
	lineEnds []int
	out      strings.Builder
	line     int // that out has reached
}

// A body is the state within a file or a define.
type body struct {
	labels map[string]int // how often each has been given
	loops  int            // around the current node
	blank  bool           // it must stay so: a blank define does not replace another of its name
}

func (w *rewriter) write(text string) {
	w.out.WriteString(text)
	w.line += strings.Count(text, "\n")
}

func (w *rewriter) action(text string) {
	if strings.HasSuffix(w.out.String(), "{") {
		w.write(" {{- " + text + "}}") // {{{ would open the action too soon
	} else {
		w.write("{{" + text + "}}")
	}
}

// reach catches up with the line of a node, which it returns.
func (w *rewriter) reach(node parse.Node) int {
	before, _ := slices.BinarySearch(w.lineEnds, int(node.Position()))
	if missing := before + 1 - w.line; missing > 0 {
		w.action("/*" + strings.Repeat("\n", missing) + "*/")
	}
	return before + 1
}

func (w *rewriter) define(tree *parse.Tree) {
	w.action("define " + strconv.Quote(tree.Name))
	w.list(&body{labels: map[string]int{}, blank: parse.IsEmptyTree(tree.Root)}, tree.Root)
	w.action("end")
}

func (w *rewriter) list(b *body, list *parse.ListNode) {
	for _, node := range list.Nodes {
		w.node(b, node)
	}
}

func (w *rewriter) node(b *body, node parse.Node) {
	line := w.reach(node)
	switch n := node.(type) {
	case *parse.TextNode:
		text := string(n.Text)
		if !b.blank {
			w.action(fmt.Sprintf("%s %d %d %d", funcText, line, len(text), strings.Count(text, "\n")))
		}
		w.write(text)
	case *parse.ActionNode:
		if len(n.Pipe.Decl) > 0 {
			w.action(w.pipeline(b, n.Pipe, n.Pipe.Decl[0].String()) + checked(n.Pipe))
		} else {
			w.action(fmt.Sprintf("%s | %s %d", w.pipeline(b, n.Pipe, w.keyBefore(n)), funcPrint, line))
		}
	case *parse.TemplateNode: // as an include, whose text can be counted
		call := &parse.CommandNode{Args: []parse.Node{
			parse.NewIdentifier("include"), &parse.StringNode{Quoted: strconv.Quote(n.Name), Text: n.Name}, &parse.NilNode{},
		}}
		if n.Pipe != nil {
			call.Args[2] = n.Pipe
		}
		w.action(fmt.Sprintf("%s | %s %d", w.command(b, call, w.keyBefore(n), false), funcPrint, line))
	case *parse.IfNode:
		w.action("if " + w.pipeline(b, n.Pipe, ""))
		w.list(b, n.List)
		w.end(b, n.ElseList)
	case *parse.WithNode:
		w.action("with " + w.pipeline(b, n.Pipe, ""))
		w.list(b, n.List)
		w.end(b, n.ElseList)
	case *parse.RangeNode:
		key := "nil"
		if len(n.Pipe.Decl) == 2 {
			key = n.Pipe.Decl[0].String()
		}
		w.action("range " + w.pipeline(b, n.Pipe, ""))
		w.action(fmt.Sprintf("%s %d %s .", funcItem, b.loops, key))
		b.loops++
		w.list(b, n.List)
		b.loops--
		w.end(b, n.ElseList)
	case *parse.BreakNode:
		w.action("break")
	case *parse.ContinueNode:
		w.action("continue")
	}
}

func (w *rewriter) end(b *body, otherwise *parse.ListNode) {
	if otherwise != nil {
		w.action("else")
		w.list(b, otherwise)
	}
	w.action("end")
}

// pipeline prints a pipeline. The target is the variable or the YAML key that gets its result.
func (w *rewriter) pipeline(b *body, pipe *parse.PipeNode, target string) string {
	var variables, commands []string
	for _, variable := range pipe.Decl {
		variables = append(variables, variable.String())
	}
	for i, command := range pipe.Cmds {
		hashed := slices.ContainsFunc(pipe.Cmds[i+1:], func(c *parse.CommandNode) bool { return slices.Contains(hashFuncs, funcOf(c)) })
		commands = append(commands, w.command(b, command, target, hashed))
	}
	text := strings.Join(commands, " | ")
	switch {
	case variables == nil:
		return text
	case pipe.IsAssign:
		return strings.Join(variables, ", ") + " = " + text
	}
	return strings.Join(variables, ", ") + " := " + text
}

func funcOf(command *parse.CommandNode) string {
	if name, ok := command.Args[0].(*parse.IdentifierNode); ok {
		return name.Ident
	}
	return ""
}

// checked returns the command that checks the size of what a function returned.
func checked(pipe *parse.PipeNode) string {
	if funcOf(pipe.Cmds[len(pipe.Cmds)-1]) == "" {
		return ""
	}
	return " | " + funcCheck
}

func (w *rewriter) command(b *body, command *parse.CommandNode, target string, hashed bool) string {
	name := funcOf(command)
	words := []string{name}
	if name == "" {
		words[0] = w.operand(b, command.Args[0], target)
	} else if _, unstable := generators[name]; unstable {
		words[0] += " " + b.site(target, name)
	}
	for _, argument := range command.Args[1:] {
		words = append(words, w.operand(b, argument, target))
	}
	if (name == "include" || name == "tpl") && len(words) > 1 {
		enter, callee := funcEnter, name
		if name == "tpl" {
			enter = funcEnterText
		} else if literal, ok := command.Args[1].(*parse.StringNode); ok {
			callee = literal.Text
		}
		words[1] = fmt.Sprintf("(%s %s %t %s)", enter, b.site(target, callee), hashed, words[1])
		words = append(words, "|", funcLeave)
	}
	return strings.Join(words, " ")
}

func (w *rewriter) operand(b *body, node parse.Node, target string) string {
	switch n := node.(type) {
	case *parse.PipeNode:
		return "(" + w.pipeline(b, n, target) + checked(n) + ")"
	case *parse.ChainNode:
		return w.operand(b, n.Node, target) + "." + strings.Join(n.Field, ".")
	case *parse.IdentifierNode:
		if _, unstable := generators[n.Ident]; unstable {
			return "(" + n.Ident + " " + b.site(target, n.Ident) + ")"
		}
	}
	return node.String()
}

// site returns the two arguments that tell a call from the others: a label, and the number of loops around
// it. Calls are numbered in the source, and only among those of one target and callee, so that no other
// call, made or skipped, changes a label.
func (b *body) site(target, callee string) string {
	b.labels[target+" "+callee]++
	if n := b.labels[target+" "+callee]; n > 1 {
		target += "#" + strconv.Itoa(n)
	}
	return fmt.Sprintf("%q %d", target, b.loops)
}

var (
	leadingKey = regexp.MustCompile(`^[\s-]*["']?([\w./-]+)["']?\s*[:=]`)
	nameAbove  = regexp.MustCompile(`name: *["']?([\w.-]+)["']?\s*\n[^\n]*$`)
)

// keyBefore returns the YAML key on the line of a node. For the value of a variable in env, that is its name.
func (w *rewriter) keyBefore(node parse.Node) string {
	before := w.source[:node.Position()]
	key := leadingKey.FindStringSubmatch(before[strings.LastIndexByte(before, '\n')+1:])
	if key == nil {
		return ""
	}
	if key[1] == "value" {
		if name := nameAbove.FindStringSubmatch(before[max(0, len(before)-512):]); name != nil {
			return name[1]
		}
	}
	return key[1]
}
