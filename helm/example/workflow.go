package main

import (
	"embed"
	"io/fs"

	corev1 "k8s.io/api/core/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/helm"
	"github.com/espalier/espalier/helm/example/api"
	"github.com/espalier/espalier/workflow"
)

// Without all:, Go would leave out _helpers.tpl.
//
//go:embed all:chart
var files embed.FS

func newWorkflow() (*workflow.Workflow[*api.FeedReader], error) {
	source, err := fs.Sub(files, "chart")
	if err != nil {
		return nil, err
	}
	database := &dependent.Ref[*api.FeedReader, *corev1.Secret]{
		Name: func(_ *dependent.Scope, reader *api.FeedReader) (string, error) { return reader.Spec.Database, nil },
		Ready: func(_ *dependent.Scope, _ *api.FeedReader, secret *corev1.Secret) error {
			if len(secret.Data["uri"]) == 0 {
				return dependent.Wait("it has no key uri")
			}
			return nil
		},
	}
	miniflux := &helm.Chart[*api.FeedReader]{
		Source: source,
		Values: func(s *dependent.Scope, reader *api.FeedReader) (map[string]any, error) {
			secret := database.Get(s)
			return map[string]any{
				// The checksum restarts the pods when the database's password changes.
				"database":     map[string]any{"secret": secret.Name, "checksum": dependent.ContentHash(secret)},
				"replicas":     reader.Spec.Replicas,
				"settings":     reader.Spec.Settings,
				"extraObjects": reader.Spec.ExtraObjects,
			}, nil
		},
		Check: check,
	}

	b := workflow.New[*api.FeedReader]("feedreader")
	b.Add("Database", database)
	b.Add("Miniflux", miniflux).DependsOn(database)
	return b.Build()
}
