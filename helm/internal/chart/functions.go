package chart

import (
	"maps"
	"slices"

	"github.com/Masterminds/sprig/v3"
)

var sprigFuncs = sprig.GenericFuncMap()

var hashFuncs = []string{"sha256sum", "sha1sum", "sha512sum", "adler32sum"}

// A family is a group of generators that are treated alike.
type family int

const (
	random      family = iota
	sized              // its argument is the length of the result
	clock              // its result is no secret, and it may not depend on the time at all
	certificate        // it returns Cert and Key, and expires
)

// generators are the functions of sprig that can return different results for the same arguments.
// TestEveryOtherFunctionIsStable looks for more. Helm itself removes env, and turns getHostByName off.
var generators = map[string]family{
	"randAlphaNum": sized, "randAlpha": sized, "randAscii": sized, "randNumeric": sized, "randBytes": sized,
	"randInt": random, "uuidv4": random, "shuffle": random,
	"bcrypt": random, "htpasswd": random, "encryptAES": random, "genPrivateKey": random,

	"genCA": certificate, "genSelfSignedCert": certificate, "genSignedCert": certificate,
	"genCAWithKey": certificate, "genSelfSignedCertWithKey": certificate, "genSignedCertWithKey": certificate,

	"now": clock, "ago": clock, "durationRound": clock,
	"date": clock, "dateInZone": clock, "date_in_zone": clock, "htmlDate": clock, "htmlDateInZone": clock,
}

// sortedKeys and sortedValues replace sprig's keys and values, which follow the order of a Go map.
func sortedKeys(dicts ...map[string]any) []string {
	keys := []string{}
	for _, dict := range dicts {
		keys = append(keys, slices.Sorted(maps.Keys(dict))...)
	}
	return keys
}

func sortedValues(dict map[string]any) []any {
	values := []any{}
	for _, key := range sortedKeys(dict) {
		values = append(values, dict[key])
	}
	return values
}
