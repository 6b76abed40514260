// Package cell gives a notebook cell its meaning as Go.
//
// Every cell is checked as a package main of its own. What it uses of earlier cells is
// declared again in that package from stubs, and an Entity ties the objects of all those
// packages together. So a cell that fails leaves nothing to undo, a later cell can add
// methods to a type, and a check costs the same however many cells went before.
package cell

import (
	"fmt"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gradbook/interp/internal/library"
)

// mark is a letter that nobody types. It sets the kernel's own identifiers apart.
const mark = "ˑ"

var marked = regexp.MustCompile(mark + `\w*`)

// Plain removes the kernel's suffixes from the identifiers in text.
func Plain(text string) string {
	if !strings.Contains(text, mark) {
		return text
	}
	return marked.ReplaceAllString(text, "")
}

// Kind is what an Entity is.
type Kind int

// The kinds of Entity.
const (
	Variable Kind = iota
	Constant
	Type
	Function
	Method
	Package
	// Imported is a name that a dot import brought in.
	Imported
)

func (k Kind) String() string {
	return [...]string{"variable", "constant", "type", "function", "method", "package", "name"}[k]
}

// Entity is a top-level thing, the same through all cells that declare it compatibly.
type Entity struct {
	ID   int
	Name string
	Kind Kind
	// Compiled is where the back end keeps the variable's storage or the function's code.
	Compiled any

	definition
	path    string             // of a Package or an Imported name
	methods map[string]*Entity // of a Type
	// instances are expressions that instantiate a generic entity, or embed a type, as earlier cells did, by key.
	instances map[string]template
	// localTypes are those of a Type's instances that have no such expression, with the cells that compiled them.
	localTypes map[any]int
}

// definition is the part of an Entity that declaring it again replaces.
type definition struct {
	// key is equal for compatible declarations.
	key  string
	stub template
	// body is a small function's whole source, for loops to expand. It holds as long as the notebook's epoch does.
	body    template
	epoch   int
	origin  Position
	summary string
	// uses holds the IDs of the entities that the definition's code and type mention.
	uses map[int]bool
	// aliased is the cell type that an alias stands for.
	aliased *Entity
	// transient is set for a context named ctx, which lasts for one cell.
	transient bool
	// companion is the ctx that was declared together with this variable, as a cancel function is.
	companion *Entity
}

// Summary returns a variable's type, or any other entity's declaration, on one line.
func (e *Entity) Summary() string { return e.summary }

func (e *Entity) hiddenName() string { return e.Name + mark + strconv.Itoa(e.ID) }

// Notebook holds the names that cells have declared. It is not safe for concurrent use.
type Notebook struct {
	catalog *library.Catalog
	prelude *types.Package
	sizes   types.Sizes
	names   map[string]*Entity
	lastID  int
	// epoch counts the methods that types have gained after their own cell, each of which may change what earlier source means.
	epoch int
	// usesGob is set once a cell has mentioned one of gobCoders.
	usesGob bool
}

// NewNotebook returns a notebook with no names but the prelude's.
func NewNotebook(catalog *library.Catalog, sizes types.Sizes) *Notebook {
	return &Notebook{catalog: catalog, sizes: sizes, names: map[string]*Entity{}}
}

// Reset forgets all names, and then imports paths under their last elements.
func (n *Notebook) Reset(paths []string) {
	clear(n.names)
	n.usesGob = false
	for _, path := range paths {
		e := n.newEntity(path[strings.LastIndexByte(path, '/')+1:], Package)
		e.path = path
		n.names[e.Name] = e
	}
}

func (n *Notebook) newEntity(name string, kind Kind) *Entity {
	n.lastID++
	return &Entity{ID: n.lastID, Name: name, Kind: kind}
}

// Entities lists what the top-level names stand for, by name.
func (n *Notebook) Entities() []*Entity { return sortedValues(n.names) }

// staleNote names what still uses old, which no name stands for any more.
func (n *Notebook) staleNote(old *Entity) string {
	var users []string
	addMethods := func(t *Entity, stale func(*Entity) bool) {
		for name, method := range t.methods {
			if stale(method) {
				users = append(users, t.Name+"."+name)
			}
		}
	}
	for _, e := range n.names {
		if e.uses[old.ID] {
			users = append(users, e.Name)
		}
		addMethods(e, func(method *Entity) bool { return method.uses[old.ID] })
	}
	if current := n.names[old.Name]; current != nil {
		addMethods(old, func(method *Entity) bool { return current.methods[method.Name] == nil })
	}
	if len(users) == 0 {
		return ""
	}
	slices.Sort(users)
	verb := "uses"
	if len(users) > 1 {
		verb = "use"
	}
	return fmt.Sprintf("%s has changed, and %s still %s the earlier %s. Run the cells that declare them again to catch up.",
		old.Name, strings.Join(users, ", "), verb, old.Kind)
}

func sortedValues[V any](m map[string]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}
