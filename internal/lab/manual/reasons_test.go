package manual

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryReasonHasItsMeaningAndNoOtherIsListed(t *testing.T) {
	_, tables, _ := strings.Cut(read(t, root+"/docs/words.md"), "\n## Reasons\n")
	listed := map[string]bool{}
	for _, row := range regexp.MustCompile("(?m)^\\| (`.*?`) \\| .+ \\| .+ \\|$").FindAllStringSubmatch(tables, -1) {
		for reason := range strings.SplitSeq(row[1], ", ") {
			listed[strings.Trim(reason, "`")] = true
		}
	}

	given := readLibrary(t).reasons()
	for _, cores := range []string{"reason withheld", "other", "timed out", "panicked"} {
		given[cores] = true // The registry gives these itself.
	}
	assert.ElementsMatch(t, slices.Sorted(maps.Keys(given)), slices.Sorted(maps.Keys(listed)),
		"the code gives list A, and docs/words.md explains list B")
}

// A library is the source of the packages that users import. It finds the reasons by a convention:
// a reason is what is passed for a string parameter called reason, or a constant whose name begins so.
type library struct {
	t       *testing.T
	set     *token.FileSet
	files   []*ast.File
	globals []ast.Decl
	found   map[string]bool
	seen    map[ast.Expr]bool
}

func readLibrary(t *testing.T) *library {
	l := &library{t: t, set: token.NewFileSet(), found: map[string]bool{}, seen: map[ast.Expr]bool{}}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".ci", "examples", "lab"}, entry.Name()) {
			return fs.SkipDir
		}
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(l.set, path, nil, parser.SkipObjectResolution)
		l.files = append(l.files, file)
		return err
	}))
	for _, file := range l.files {
		for _, decl := range file.Decls {
			if _, isFunction := decl.(*ast.FuncDecl); !isFunction {
				l.globals = append(l.globals, decl)
			}
		}
	}
	return l
}

// each calls visit for every node of type N under the given ones.
func each[N, Root ast.Node](roots []Root, visit func(N)) {
	for _, root := range roots {
		for node := range ast.Preorder(root) {
			if found, ok := node.(N); ok {
				visit(found)
			}
		}
	}
}

// nameOf returns the last name in an expression such as a or a.b, and otherwise "".
func nameOf(expr ast.Expr) string {
	switch expr := expr.(type) {
	case *ast.Ident:
		return expr.Name
	case *ast.SelectorExpr:
		return expr.Sel.Name
	}
	return ""
}

// key tells a function from those of the same name in other packages, unless it is exported.
func (l *library) key(function ast.Expr) string {
	name := nameOf(function)
	if token.IsExported(name) {
		return name
	}
	return filepath.Join(filepath.Dir(l.set.Position(function.Pos()).Filename), name)
}

func (l *library) reasons() map[string]bool {
	position := map[string]int{} // This is where each function takes its reason.
	each(l.files, func(function *ast.FuncDecl) {
		i := 0
		for _, field := range function.Type.Params.List {
			for _, name := range field.Names {
				if name.Name == "reason" && nameOf(field.Type) == "string" {
					position[l.key(function.Name)] = i
				}
				i++
			}
		}
	})
	each(l.files, func(file *ast.File) {
		for _, scope := range file.Decls {
			each([]ast.Decl{scope}, func(call *ast.CallExpr) {
				if i, takesOne := position[l.key(call.Fun)]; takesOne && i < len(call.Args) {
					l.add(call.Args[i], scope)
				}
			})
		}
	})
	each(l.files, func(spec *ast.ValueSpec) {
		if len(spec.Values) == 0 || !regexp.MustCompile(`^reason[A-Z]`).MatchString(spec.Names[0].Name) {
			return
		}
		if text, isText := spec.Values[0].(*ast.BasicLit); isText {
			l.add(text, nil)
		}
	})
	return l.found
}

// add adds each text that an expression may have. It fails the test if it cannot tell.
func (l *library) add(expr ast.Expr, scope ast.Node) {
	if l.seen[expr] {
		return
	}
	l.seen[expr] = true
	if text, isText := expr.(*ast.BasicLit); isText {
		reason, err := strconv.Unquote(text.Value)
		require.NoError(l.t, err)
		l.found[reason] = true
		return
	}
	if call, isCall := expr.(*ast.CallExpr); isCall {
		l.addResult(call, scope)
		return
	}
	if sum, isSum := expr.(*ast.BinaryExpr); isSum && nameOf(sum.X) == "what" { // Consumers and loops share this code.
		for _, what := range []string{"messages", "steps"} {
			l.found[what+strings.Trim(sum.Y.(*ast.BasicLit).Value, `"`)] = true
		}
		return
	}
	name := nameOf(expr)
	values := valuesOf(name, []ast.Node{scope})
	if len(values) == 0 && strings.EqualFold(name, "reason") {
		return // This passes on a reason that was given elsewhere.
	}
	if len(values) == 0 {
		values = valuesOf(name, l.globals)
	}
	if len(values) == 0 {
		l.t.Errorf("%s: cannot tell which reason this gives", l.set.Position(expr.Pos()))
	}
	for _, value := range values {
		l.add(value, scope)
	}
}

func (l *library) addResult(call *ast.CallExpr, scope ast.Node) {
	switch name := nameOf(call.Fun); name {
	case "ReasonOf", "Line": // These pass one on too.
	case "Or", "New", "WithReason":
		for _, arg := range call.Args {
			l.add(arg, scope)
		}
	case "Error":
		l.add(call.Fun.(*ast.SelectorExpr).X, scope)
	case "Sprint": // This is some words and a number.
		l.found[strings.Trim(call.Args[0].(*ast.BasicLit).Value, `"`)+"N"] = true
	case "reasonFor":
		each(l.files, func(function *ast.FuncDecl) {
			if function.Name.Name == name {
				each([]ast.Node{function}, func(ret *ast.ReturnStmt) { l.add(ret.Results[0], function) })
			}
		})
	default:
		l.t.Errorf("%s: cannot tell which reason this gives", l.set.Position(call.Pos()))
	}
}

// valuesOf returns what is assigned to a name.
func valuesOf[Root ast.Node](name string, roots []Root) (values []ast.Expr) {
	each(roots, func(assign *ast.AssignStmt) {
		if target, isPlain := assign.Lhs[0].(*ast.Ident); isPlain && target.Name == name {
			values = append(values, assign.Rhs[0])
		}
	})
	each(roots, func(spec *ast.ValueSpec) {
		if spec.Names[0].Name == name {
			values = append(values, spec.Values...)
		}
	})
	return values
}
