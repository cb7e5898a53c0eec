package scenarios_test

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/dependent"
)

func secret(namespace, name, password string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, StringData: map[string]string{"password": password}}
}

func (s *scene) password(name string) string {
	s.T.Helper()
	return string(read(s, name, &corev1.Secret{}).Data["password"])
}

func TestGeneratedPasswords(t *testing.T) {
	t.Parallel()
	once := func(s *scene) *Object[*corev1.Secret] {
		a := &Object[*corev1.Secret]{CreateOnce: true, When: switchOf("A"), Desired: func(*Scope, *App) (*corev1.Secret, error) {
			return secret("", "a", rand.Text()), nil
		}}
		s.nodes["A"] = a
		return a
	}

	bothWays(t, "CreateOnce never writes again", "A", func(s *scene) {
		once(s)
		s.converge("")
		first := s.password("a")
		s.give("rev=2")
		s.then(outcome{})
		s.start()
		s.then(outcome{})
		equal(s, "the password", s.password("a"), first)
	})

	bothWays(t, "CreateOnce fails when its object vanishes, until that is restored", "A", func(s *scene) {
		once(s)
		s.converge("")
		backup := read(s, "a", &corev1.Secret{})
		s.Delete(backup)
		vanished := outcome{States: "A=Failed", Message: `A: Secret a: it has vanished, and is created only once; restore it, ` +
			`or remove "A" from the primary's annotation state.espalier.dev/` + s.Namespace}
		s.then(vanished)
		s.start()
		s.then(vanished)
		backup.ResourceVersion, backup.UID = "", ""
		s.Create(backup)
		s.then(outcome{})
	})

	bothWays(t, "CreateOnce starts afresh after it was switched off", "A", func(s *scene) {
		once(s)
		s.converge("")
		s.give("A=off")
		s.then(outcome{Deleted: "a", States: "A=Absent"})
		s.give("A=")
		s.then(outcome{Applied: "a"})
	})

	bothWays(t, "Regenerate brings it back", "A", func(s *scene) {
		once(s).Regenerate = true
		s.converge("")
		s.Delete(secret(s.Namespace, "a", ""))
		s.then(outcome{Applied: "a"})
	})

	bothWays(t, "Current keeps it through changes and restarts", "A", func(s *scene) {
		a := &Object[*corev1.Secret]{}
		a.Desired = func(scope *Scope, app *App) (*corev1.Secret, error) {
			desired := secret("", "a", rand.Text())
			if live, exists := a.Current(scope); exists {
				desired.StringData["password"] = string(live.Data["password"])
			}
			desired.StringData["rev"] = app.Spec.Values["rev"]
			return desired, nil
		}
		s.nodes["A"] = a
		s.converge("rev=1")
		first := s.password("a")
		s.give("rev=2")
		s.then(outcome{Applied: "a"})
		s.start()
		s.then(outcome{})
		equal(s, "the password", s.password("a"), first)
	})
}

func TestSecretValuesStayHidden(t *testing.T) {
	t.Parallel()
	underManager(t, "in status, Events, logs and annotations", "Theirs>Ours>B", func(s *scene) {
		const theirs, ours, tampered = "their-s3cret", "our s3cret/@", "tampered-s3cret"
		ref := &dependent.Ref[*App, *corev1.Secret]{Name: func(*Scope, *App) (string, error) { return "theirs", nil }}
		own := &Object[*corev1.Secret]{Desired: func(*Scope, *App) (*corev1.Secret, error) { return secret("", "ours", ours), nil }}
		s.nodes["Theirs"], s.nodes["Ours"] = ref, own
		s.object("B").Desired = func(scope *Scope, app *App) (*corev1.ConfigMap, error) {
			login := fmt.Sprintf("%s and %q", ref.Get(scope).Data["password"], own.Get(scope).Data["password"])
			switch app.Spec.Values["B"] {
			case "errs":
				return nil, fmt.Errorf("denied: %s", login)
			case "escapes":
				return nil, fmt.Errorf("no answer from %s?token=%s", &url.URL{Scheme: "db", User: url.UserPassword("app", ours), Host: "h"}, url.QueryEscape(ours))
			case "waits":
				return nil, dependent.Wait("trying %s", login)
			case "panics":
				panic(login)
			case "invalid": // the API server quotes the value that it refuses
				return configMap("", "b", login, ""), nil
			}
			return configMap("", "b"), nil
		}
		s.Create(secret(s.Namespace, "theirs", theirs))
		s.converge("")

		edited := secret(s.Namespace, "ours", "")
		s.Edit(edited, func() { edited.StringData = map[string]string{"password": tampered} })
		s.then(outcome{Applied: "ours", Exist: "b"})
		equal(s, "the repaired password", s.password("ours"), ours)
		s.AwaitEvent(s.app, "DriftRepaired", "password")

		var shown []any
		for _, way := range []string{"errs", "escapes", "waits", "panics", "invalid"} {
			s.give("B=" + way)
			shown = append(shown, s.AwaitUnready(s.app, "[hidden]"))
		}
		s.AwaitEvent(s.app, "Failed", "denied: [hidden]")
		text, err := json.Marshal(append(shown, s.Events(), s.app, read(s, "ours", &corev1.Secret{}).ObjectMeta, s.Logs()))
		s.Must(err)
		for _, value := range []string{theirs, ours, tampered} {
			for _, form := range []string{value, url.QueryEscape(value), url.User(value).String(), base64.StdEncoding.EncodeToString([]byte(value))} {
				if i := strings.Index(string(text), form); i >= 0 {
					s.T.Errorf("%s is shown, after: %s", form, text[max(0, i-200):i])
				}
			}
		}
	})
}
