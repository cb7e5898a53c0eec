// Package certificate is a kind of dependent, written on Espalier's public API: a self-signed
// TLS certificate that is kept in a Secret and renewed before it expires.
//
// A renewal replaces the key too, with no overlap. So it suits a server whose clients are given
// the certificate by other dependents, such as a webhook and its caBundle.
package certificate

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
)

// SelfSigned is a certificate and its key, in a Secret of type kubernetes.io/tls in the primary's
// namespace. Both are replaced when a third of Lifetime is left, when the DNS names change,
// and when the Secret is damaged or deleted.
type SelfSigned[P client.Object] struct {
	// SecretName returns the name of the Secret. It is required.
	SecretName func(P) string
	// DNSNames returns the names that the certificate is for, in any order. It is required.
	DNSNames func(*dependent.Scope, P) ([]string, error)
	// Lifetime is how long a certificate is valid: at least an hour. Zero means 90 days.
	Lifetime time.Duration
	// When and Hold are as in [dependent.Object]. A held certificate is not renewed, and fails when it expires.
	When, Hold func(P) (bool, error)
	dependent.Options
}

// Issued is what descendants can read. It leaves out the key, which pods get by mounting the Secret.
type Issued struct {
	// SecretName names the Secret.
	SecretName string
	// PEM is the certificate, for clients to trust.
	PEM string
	// NotAfter is when it expires.
	NotAfter time.Time
}

// Get returns the certificate of an ancestor. It fails the caller if there is none.
func (c *SelfSigned[P]) Get(s *dependent.Scope) Issued { return dependent.Required[Issued, P](s, c) }

// Lookup returns a certificate that may be absent.
func (c *SelfSigned[P]) Lookup(s *dependent.Scope) (Issued, bool) {
	return dependent.Provided[Issued, P](s, c)
}

// Declare implements [dependent.Dependent].
func (c *SelfSigned[P]) Declare(site *dependent.Site) (dependent.Declaration[P], error) {
	var errs []error
	if c.SecretName == nil || c.DNSNames == nil {
		errs = append(errs, errors.New("needs both SecretName and DNSNames"))
	}
	if c.lifetime() < time.Hour {
		errs = append(errs, errors.New("has a Lifetime of less than an hour"))
	}
	errs = append(errs, dependent.DeclareTraits(site, dependent.Traits[P]{
		Self:  c,
		Parts: []dependent.Dependent[P]{c.secret()},
	}))
	return dependent.Declaration[P]{When: c.When, Hold: c.Hold, Options: c.Options}, errors.Join(errs...)
}

// Converge implements [dependent.Dependent].
func (c *SelfSigned[P]) Converge(s *dependent.Scope, primary P) error {
	part := c.secret()
	// What is unready needs no slot in a rollout, so a renewal never waits until the certificate has expired.
	part.Ready = func(s *dependent.Scope, _ P, secret *corev1.Secret) error {
		if leaf, err := parse(secret); err == nil && !s.Now().Before(c.renewal(leaf.NotAfter)) {
			return dependent.Wait("it is due for renewal")
		}
		return nil
	}
	return c.judge(s, part, part.Converge(s, primary))
}

// Inspect implements [dependent.Dependent].
func (c *SelfSigned[P]) Inspect(s *dependent.Scope, primary P) error {
	part := c.secret()
	return c.judge(s, part, part.Inspect(s, primary))
}

// Remove implements [dependent.Dependent].
func (c *SelfSigned[P]) Remove(s *dependent.Scope, primary P) error {
	return c.secret().Remove(s, primary)
}

// secret returns the part for one call of a method. It makes at most one key, so that
// Desired is stable however often the test kit calls it.
func (c *SelfSigned[P]) secret() *dependent.Object[P, *corev1.Secret] {
	var once sync.Once
	var fresh map[string][]byte
	var issueErr error

	part := &dependent.Object[P, *corev1.Secret]{}
	part.Desired = func(s *dependent.Scope, primary P) (*corev1.Secret, error) {
		names, err := c.DNSNames(s, primary)
		if err != nil {
			return nil, err
		}
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: c.SecretName(primary)}, Type: corev1.SecretTypeTLS}
		if live, exists := part.Current(s); exists {
			if leaf, err := parse(live); err == nil && sameNames(leaf.DNSNames, names) && s.Now().Before(c.renewal(leaf.NotAfter)) {
				secret.Data = keyPair(live.Data[corev1.TLSCertKey], live.Data[corev1.TLSPrivateKeyKey])
				return secret, nil
			}
		}
		once.Do(func() { fresh, issueErr = issue(names, s.Now(), c.lifetime()) })
		secret.Data = fresh
		return secret, issueErr
	}
	return part
}

// judge provides the certificate that the part has left, and says when to look at it again.
func (c *SelfSigned[P]) judge(s *dependent.Scope, part *dependent.Object[P, *corev1.Secret], partErr error) error {
	if partErr != nil {
		return partErr
	}
	live, _ := part.Current(s)
	leaf, err := parse(live)
	if err != nil {
		return err
	}
	dependent.Provide(s, Issued{SecretName: live.Name, PEM: string(encode("CERTIFICATE", leaf.Raw)), NotAfter: leaf.NotAfter})
	switch now, renewal := s.Now(), c.renewal(leaf.NotAfter); {
	case s.ValueOnly():
	case now.Before(renewal):
		s.RecheckAfter(renewal.Sub(now))
	case now.Before(leaf.NotAfter): // it is held
		s.RecheckAfter(leaf.NotAfter.Sub(now))
	default:
		return fmt.Errorf("its certificate expired at %s", leaf.NotAfter.Format(time.RFC3339))
	}
	return nil
}

func (c *SelfSigned[P]) lifetime() time.Duration { return cmp.Or(c.Lifetime, 90*24*time.Hour) }

func (c *SelfSigned[P]) renewal(notAfter time.Time) time.Time { return notAfter.Add(-c.lifetime() / 3) }
