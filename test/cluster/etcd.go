package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
)

// EtcdSnapshot is all that a cluster stored at one instant. It is held in memory, and can be
// restored any number of times, into the cluster that it was taken from.
type EtcdSnapshot struct {
	of    *Cluster
	files []etcdFile
}

type etcdFile struct {
	path string
	size int64
	data []byte // without the zeros at its end: etcd allocates its log 64 MB at a time
}

// SnapshotEtcd takes a snapshot, which has every write that was answered before the call. Requests
// wait while it is taken, and none fails.
func (c *Cluster) SnapshotEtcd(ctx context.Context) (*EtcdSnapshot, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return nil, errors.New("snapshot etcd: the cluster is stopped")
	}
	snapshot := &EtcdSnapshot{of: c}
	// etcd may answer a write before it is in the log, but not before the previous one is.
	_, err := c.bumpRevision(ctx)
	if err == nil {
		err = c.etcd.whileFrozen(func() error { return snapshot.read(c.env.ControlPlane.Etcd.DataDir) })
	}
	if err != nil {
		return nil, fmt.Errorf("snapshot etcd: %w", err)
	}
	return snapshot, nil
}

// RestoreEtcd takes the cluster back to a snapshot, and returns once it serves again, with the same
// address and credentials. Each object has the resourceVersion that it had then.
//
// It does what an administrator should: the API server and the controller manager are restarted,
// and etcd's revision is raised past the last one and compacted. So no resourceVersion is used
// twice, and a watch that resumes gets "410 Gone" and must list again.
//
// Every client of the cluster notices, so use it on a cluster that no other test shares. After an
// error the cluster may be down. Informers, the node's among them, back off further with each
// restore in quick succession, and may then take a minute to catch up.
func (c *Cluster) RestoreEtcd(ctx context.Context, snapshot *EtcdSnapshot) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.restoreEtcd(ctx, snapshot); err != nil {
		return fmt.Errorf("restore etcd: %w", err)
	}
	return nil
}

func (c *Cluster) restoreEtcd(ctx context.Context, snapshot *EtcdSnapshot) error {
	switch {
	case c.stopped:
		return errors.New("the cluster is stopped")
	case snapshot == nil || snapshot.of != c:
		return errors.New("the snapshot is not of this cluster")
	case ctx.Err() != nil:
		return ctx.Err()
	}
	if c.controllers != nil {
		c.controllers.kill()
	}
	c.killAPIServer()
	last, err := c.bumpRevision(ctx)
	if err != nil {
		return err
	}
	if err := c.restartEtcdFrom(snapshot); err != nil {
		return err
	}
	if err := c.compactPast(ctx, last); err != nil {
		return err
	}
	if err := c.reviveAPIServer(ctx); err != nil || c.controllers == nil {
		return err
	}
	if err := c.controllers.tether(); err != nil {
		return err
	}
	return c.runControllerManager(ctx)
}

func (c *Cluster) restartEtcdFrom(snapshot *EtcdSnapshot) error {
	etcd := c.env.ControlPlane.Etcd
	c.etcd.killForRestart()
	_ = etcd.Stop() // only waits; it fails if the process has already gone
	if err := errors.Join(os.RemoveAll(etcd.DataDir), snapshot.write(), c.etcd.tether()); err != nil {
		return err
	}
	etcd.Out, etcd.Err = c.etcd.lifeline, c.etcd.log
	if err := etcd.Start(); err != nil {
		return errors.Join(err, c.etcd.lastWords())
	}
	return nil
}

// compactPast stands in for "etcdutl snapshot restore --bump-revision --mark-compacted".
func (c *Cluster) compactPast(ctx context.Context, last int64) (err error) {
	var revision int64
	for revision <= last {
		if revision, err = c.bumpRevision(ctx); err != nil {
			return err
		}
	}
	_, err = c.callEtcd(ctx, "compaction", map[string]any{"revision": revision})
	return err
}

// bumpRevision writes a key that the API server does not read, and returns the new revision.
func (c *Cluster) bumpRevision(ctx context.Context) (int64, error) {
	return c.callEtcd(ctx, "put", map[string]any{"key": []byte("/espalier/revision")})
}

// callEtcd calls a method through etcd's HTTP gateway, and returns the revision after it.
func (c *Cluster) callEtcd(ctx context.Context, method string, arguments map[string]any) (int64, error) {
	body, err := json.Marshal(arguments)
	if err != nil {
		return 0, err
	}
	address := c.env.ControlPlane.Etcd.URL.JoinPath("v3", "kv", method)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return 0, err
	}
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("etcd refused a %s: %s", method, body)
	}
	var answer struct {
		Header struct {
			Revision int64 `json:"revision,string"`
		} `json:"header"`
	}
	err = json.Unmarshal(body, &answer)
	return answer.Header.Revision, err
}

func (s *EtcdSnapshot) read(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(path) == ".tmp" { // the next log, still empty
			return err
		}
		data, err := os.ReadFile(path)
		s.files = append(s.files, etcdFile{path, int64(len(data)), bytes.Clone(bytes.TrimRight(data, "\x00"))})
		return err
	})
}

func (s *EtcdSnapshot) write() error {
	for _, f := range s.files {
		err := errors.Join(os.MkdirAll(filepath.Dir(f.path), 0o700), os.WriteFile(f.path, f.data, 0o600), os.Truncate(f.path, f.size))
		if err != nil {
			return err
		}
	}
	return nil
}
