package chart

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// A keyPair is a certificate as sprig returns it. One that was recovered may lack a part.
type keyPair struct{ Cert, Key string }

func parseCertificate(text string) *x509.Certificate {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil
	}
	parsed, _ := x509.ParseCertificate(block.Bytes)
	return parsed
}

// renewalOfNew returns when two thirds of a new certificate's life will have passed. It counts from now,
// which in a test need not be the time in the certificate.
func renewalOfNew(text string, now time.Time) time.Time {
	c := parseCertificate(text)
	if c == nil || c.NotAfter.Sub(c.NotBefore) < time.Hour { // no days at all: a new one would be no better
		return time.Time{}
	}
	return now.Add(c.NotAfter.Sub(c.NotBefore) / 3 * 2).UTC().Truncate(time.Second)
}

// renewalOfRecovered is the same, except that a takeover renews only what has expired.
func renewalOfRecovered(text string, now time.Time) time.Time {
	c := parseCertificate(text)
	if c == nil {
		return time.Time{}
	}
	if due := renewalOfNew(text, c.NotBefore); due.IsZero() || due.After(now) {
		return due
	}
	return now.Add(c.NotAfter.Sub(now) / 2).UTC().Truncate(time.Second)
}

// namesMatch says whether a certificate has the names that the call asks for.
func (c invocation) namesMatch(text string) bool {
	parsed := parseCertificate(text)
	if parsed == nil {
		return text == "" // the chart prints only the key
	}
	want, got := []string{c.in[0].String()}, []string{parsed.Subject.CommonName}
	if !strings.HasPrefix(c.function, "genCA") {
		for _, address := range c.in[1].Interface().([]any) {
			want = append(want, net.ParseIP(fmt.Sprint(address)).String())
		}
		for _, name := range c.in[2].Interface().([]any) {
			want = append(want, fmt.Sprint(name))
		}
	}
	for _, address := range parsed.IPAddresses {
		got = append(got, address.String())
	}
	return slices.Equal(want, append(got, parsed.DNSNames...))
}

// dropLostSigner has a recovered CA made again if it must sign and cannot: few charts print its key.
func (e *execution) dropLostSigner(c invocation) (dropped bool) {
	if !strings.HasPrefix(c.function, "genSignedCert") {
		return false
	}
	var signer keyPair
	if json.Unmarshal(encode(c.in[4].Interface()), &signer) != nil || signer.Cert != "" && signer.Key != "" {
		return false
	}
	for key, v := range e.store {
		if slices.Equal(v.texts(), []string{signer.Cert, signer.Key}) {
			e.lost[key], dropped = true, true
		}
	}
	return dropped
}
