// Package published runs other projects' manifests, unedited, each as one Manifests. They are not
// part of this repository: `make test-manifests FOLDER=...` takes a folder that has one for each project.
package published
