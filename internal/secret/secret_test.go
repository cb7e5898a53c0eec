package secret

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestEverySpellingIsHidden(t *testing.T) {
	values := Values[client.Object](
		&corev1.Secret{StringData: map[string]string{"a": "hunter2", "b": "e", "c": "two\nlines", "d": ""}},
		&corev1.Secret{Data: map[string][]byte{"a": []byte("hunter2 & co\n")}},
		&corev1.ConfigMap{Data: map[string]string{"a": "refused"}},
	)
	const message = `refused hunter2, aHVudGVyMg==, e, ZQ==, "two\nlines", hunter2+%26+co and hunter2 & co`
	if got, want := HideAll(message, values), `refused [hidden], [hidden], [hidden], [hidden], "[hidden]", [hidden] and [hidden]`; got != want {
		t.Errorf("HideAll gave %s, want %s", got, want)
	}
	if got, want := Hider(values).Replace(message), `refused [hidden], [hidden], e, ZQ==, "[hidden]", [hidden] and [hidden]`; got != want {
		t.Errorf("Hider gave %s, want %s", got, want)
	}
}

func TestOnlyAKeyCanSpareTheWordsThatHoldItsValue(t *testing.T) {
	const message = "brokerctl, my-broker, broker.example.com, broker. YnJva2Vy"
	const spared, hidden = "brokerctl, my-broker, broker.example.com, [hidden]. [hidden]", "[hidden]ctl, my-[hidden], [hidden].example.com, [hidden]. [hidden]"
	for keys, want := range map[[2]string]string{
		{"type", "DB_HOST"}: spared, {"adminUser", "PGDATABASE"}: spared,
		{"username", "password"}: hidden, {"type", "admin"}: hidden, {"type", "passport"}: hidden, {"type", "password.user"}: hidden,
	} {
		if got := Hider([]Value{{keys[0], "broker"}, {keys[1], "broker"}}).Replace(message); got != want {
			t.Errorf("under %v: got %s, want %s", keys, got, want)
		}
	}
}

func TestAValueThatIsNoPlainNameIsHiddenUnderAnyKey(t *testing.T) {
	hider := Hider([]Value{{"database", "app:swordfish@db/shop"}, {"app.env", "PIN=1234"}})
	if got, want := hider.Replace(`app:swordfish@db/shop_test, "A=b\nPIN=1234"`), `[hidden]_test, "A=b\n[hidden]"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestShortAndOverlappingPasswordsAreHidden(t *testing.T) {
	hider := Hider([]Value{{"pin", "7"}, {"dbPassword", "abc"}, {"a", "swordfish"}, {"b", "fishfinger"}, {"replicas", "3"}})
	if got, want := hider.Replace("7 of 37, 3, -pabc, swordfishfinger"), "[hidden] of 37, 3, -p[hidden], [hidden]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
