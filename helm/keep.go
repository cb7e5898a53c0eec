package helm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The release's Secret outlives the release for as long as something does that its values belong to.

// valuesAreNeeded reports whether the release's Secret must stay.
func (r *release[P]) valuesAreNeeded() (bool, error) {
	if len(r.record.generated) == 0 && len(r.record.ownSecrets()) == 0 {
		return false, nil
	} else if r.record.ID == "" { // it has lost the lists of claims and Secrets
		return true, nil
	}
	if retained, err := r.retains(r.record.secret); retained || err != nil {
		return true, err
	}
	stays, err := r.remainingClaim()
	if stays == "" && err == nil {
		stays, err = r.remainingSecret()
	}
	if stays == "" || err != nil {
		return false, err
	}
	r.s.Eventf(corev1.EventTypeNormal, "Retained", "%s is kept, because %s is, and its data may need the generated values", r.secretID(), stays)
	return true, nil
}

// ownSecrets returns the release's Secrets as lookup saw them. A chart may have a password from there alone.
func (rec *record) ownSecrets() []*unstructured.Unstructured {
	return slices.DeleteFunc(slices.Clone(rec.Own), func(obj *unstructured.Unstructured) bool { return !idOf(obj).is(secretKind) })
}

func secretsOf(out *output) (secrets []string) {
	for _, obj := range out.all() {
		if id := idOf(obj); id.is(secretKind) {
			secrets = append(secrets, id.key().String())
		}
	}
	return secrets
}

// remainingSecret names a Secret of the release that outlives it, if there is one. New values would overwrite it.
func (r *release[P]) remainingSecret() (string, error) {
	for _, key := range r.record.Secrets {
		namespace, name, _ := strings.Cut(key, "/")
		live, err := r.read(objectID{"v1", secretKind.Kind, namespace, name})
		if err != nil {
			return "", err
		} else if live == nil {
			continue
		}
		if retained, err := r.retains(live); retained || err != nil {
			return idOf(live).String(), err
		}
	}
	return "", nil
}

// claimsOf names the volume claims that an output has, mounts, or has a StatefulSet make.
func claimsOf(out *output) (claims []string) {
	for _, obj := range out.all() {
		for _, id := range append(inputsOf(obj), idOf(obj)) {
			if id.is(claimKind) {
				claims = append(claims, id.key().String())
			}
		}
		for _, template := range mapsAt(obj.Object, "spec", "volumeClaimTemplates") {
			claims = append(claims, fmt.Sprintf("%s/%s-%s-*", obj.GetNamespace(), textAt(template, "metadata", "name"), obj.GetName()))
		}
	}
	return claims
}

func namesClaim(pattern string, claim client.Object) bool {
	name := client.ObjectKeyFromObject(claim).String()
	prefix, isTemplate := strings.CutSuffix(pattern, "*")
	if !isTemplate {
		return name == pattern
	}
	ordinal, has := strings.CutPrefix(name, prefix)
	_, err := strconv.ParseUint(ordinal, 10, 32)
	return has && err == nil
}

// remainingClaim names a claim of the release that outlives it, if there is one. Its data may need the passwords.
func (r *release[P]) remainingClaim() (string, error) {
	listed := map[string]bool{}
	for _, pattern := range r.record.Claims {
		namespace, _, _ := strings.Cut(pattern, "/")
		if listed[namespace] {
			continue
		}
		listed[namespace] = true
		claims := &unstructured.UnstructuredList{}
		claims.SetAPIVersion("v1")
		claims.SetKind(claimKind.Kind + "List")
		if err := r.list(claims, client.InNamespace(namespace)); err != nil {
			return "", fmt.Errorf("listing the volume claims: %w", err)
		}
		for i := range claims.Items {
			claim := &claims.Items[i]
			if !isGoing(claim) && slices.ContainsFunc(r.record.Claims, func(pattern string) bool { return namesClaim(pattern, claim) }) {
				return idOf(claim).String(), nil
			}
		}
	}
	return "", nil
}

// isGoing is also true of a claim that a StatefulSet's retention policy has left to the garbage collector.
func isGoing(claim client.Object) bool {
	return claim.GetDeletionTimestamp() != nil || slices.ContainsFunc(claim.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return owner.Kind == "StatefulSet" && owner.APIVersion == "apps/v1" && strings.Contains(claim.GetName(), "-"+owner.Name+"-")
	})
}
