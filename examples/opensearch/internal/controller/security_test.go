package controller

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/workflow"
)

func selfSigned(t *testing.T) map[string][]byte {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	// As `openssl req -subj /CN=logs/O=shop` orders it, and Go would not.
	subject := pkix.Name{ExtraNames: []pkix.AttributeTypeAndValue{{Type: []int{2, 5, 4, 3}, Value: "logs"}, {Type: []int{2, 5, 4, 10}, Value: "shop"}}}
	template := &x509.Certificate{Subject: subject, DNSNames: []string{"logs-http.default.svc"}, NotAfter: time.Now().Add(time.Hour)}
	signed, signErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(signErr, keyErr); err != nil {
		t.Fatal(err)
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	return map[string][]byte{"ca.crt": certificate, "tls.crt": certificate, "tls.key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})}
}

func TestTheUsersSecretsAreWaitedForAndUsed(t *testing.T) {
	t.Parallel()
	certificate := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "tls"}, Data: selfSigned(t)}
	login := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "login"}, Data: map[string][]byte{"username": []byte("keeper"), "password": []byte("mistaken")}}
	pair, err := tls.X509KeyPair(certificate.Data["tls.crt"], certificate.Data["tls.key"])
	if err != nil {
		t.Fatal(err)
	}
	search := logs()
	search.Spec.Security = &v1alpha1.Security{CredentialsSecret: "login", CertificateSecret: "tls"}
	k := newKit(t, search, func(opensearch http.Handler) *httptest.Server {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if user, password, _ := r.BasicAuth(); user != "keeper" || password != "open sesame" {
				http.Error(w, "Unauthorized", http.StatusUnauthorized)
				return
			}
			opensearch.ServeHTTP(w, r)
		}))
		server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
		server.StartTLS()
		return server
	}, certificate, login)
	edit := func(secret *corev1.Secret, key string, value []byte) {
		k.Get(secret.Name, secret)
		secret.Data[key] = value
		if err := k.Client.Update(t.Context(), secret); err != nil {
			t.Fatal(err)
		}
	}
	wantReason := func(dependent, want string) {
		t.Helper()
		if got := k.Pass().Of(dependent); got.State != workflow.Waiting || !strings.Contains(got.Reason, want) {
			t.Errorf("%s is %s: %s; want it to wait with %q", dependent, got.State, got.Reason, want)
		}
	}

	wantReason("Credentials", "it has no internal_users.yml")
	k.Pass().WantState(workflow.Blocked, "Pools[data].Nodes")
	edit(login, usersKey, []byte("keeper: {}"))
	k.Pass()
	startPods(t, k)
	wantReason("Health", "401")
	edit(login, "password", []byte("open sesame"))
	k.Converge()

	var config corev1.ConfigMap
	var file struct {
		Security struct {
			Nodes []string `yaml:"nodes_dn"`
		} `yaml:"plugins.security"`
	}
	k.Get("logs-config", &config)
	if err := yaml.Unmarshal([]byte(config.Data["data.yml"]), &file); err != nil || strings.Join(file.Security.Nodes, ";") != "O=shop,CN=logs" {
		t.Errorf("the nodes know each other as %q: %v", file.Security.Nodes, err)
	}

	edit(certificate, caKey, selfSigned(t)[caKey])
	wantObjectWrites(t, k.Pass(), "update StatefulSet logs-data", "update Deployment logs-coordinating")
	wantReason("Health", "unknown authority")
}
