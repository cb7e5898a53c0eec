//go:build postgres

package test

import (
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/database/api/v1alpha1"
)

func TestHostileNames(t *testing.T) {
	t.Parallel()
	for kind, name := range map[string]string{
		"quotes":   `x"; DROP ROLE postgres; --'\'$1$$`,
		"case":     " Mixed Case\t",
		"URI":      "/../a@b:c?host=d#e%41+f&g,[h]",
		"63 bytes": strings.Repeat("庭", 18) + "🌳é",
	} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			name := name + rand.String(3)
			w.db.Name = strings.Repeat("long.", 50) + "est"
			w.db.Spec.DatabaseName, w.db.Spec.RoleName = v1alpha1.Identifier(name), v1alpha1.Identifier(name)
			w.Create(w.admin, w.db)
			w.expect(name+"|"+name+"|0", uriOf(w.awaitReady()), "SELECT current_user || '|' || current_database() || '|' || count(*) FROM orders")
			w.expectInServer(1, 1)
			w.deleteAll()
			w.expectInServer(0, 0)
		})
	}
}

func TestRefusedNames(t *testing.T) {
	w := newWorld(t)
	for _, name := range []v1alpha1.Identifier{"", v1alpha1.Identifier(strings.Repeat("a", 64)), v1alpha1.Identifier(strings.Repeat("é", 32))} {
		role, database := w.db.DeepCopy(), w.db.DeepCopy()
		role.Spec.RoleName, database.Spec.DatabaseName = name, name
		for field, db := range map[string]*v1alpha1.Database{"spec.roleName": role, "spec.databaseName": database} {
			if err := w.Client.Create(t.Context(), db); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), field) {
				t.Errorf("%s %q gave %v; want it refused", field, name, err)
			}
		}
	}

	w.db.Spec.DatabaseName += "\x00"
	w.Create(w.admin, w.db)
	w.awaitUnready("Database: ", "NUL")
	w.expect("0", superuserURI(), "SELECT count(*) FROM pg_database WHERE datname = $1", w.name)

	for _, field := range []string{"roleName", "databaseName"} {
		err := w.Client.Patch(t.Context(), w.db, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"`+field+`":"other"}}`)))
		if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "cannot change") {
			t.Errorf("changing %s gave %v; want it refused", field, err)
		}
	}
}
