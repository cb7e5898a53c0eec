package objects

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/primary"
)

// history is what a dependent stores on its primary of objects that must not be made again. It
// has their names for as long as those fit, since the first release reads nothing else.
type history struct {
	// Created lists the create-once objects that have been ready.
	Created []string `json:"created,omitempty"`
	// Finished identifies, by name, the content of each Job that has run and will expire.
	Finished map[string]string `json:"finished,omitempty"`
	// These say the same in a few bytes for each object.
	CreatedHashes  hashes `json:"createdHashes,omitempty"`
	FinishedHashes hashes `json:"finishedHashes,omitempty"`
}

const (
	// roomForNames leaves some of the primary's annotations to others.
	roomForNames = apivalidation.TotalAnnotationSizeLimitB - 32<<10
	// worthPacking is the size in bytes up to which a history keeps its names in any case.
	worthPacking = 1 << 10
	// runBits follow the hash of a Job's name: a hash of its run, and whether that failed.
	runBits = 29
)

func hashOf(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return uint64(binary.BigEndian.Uint32(sum[:]))
}

func finishedHash(name, record string) uint64 {
	run, failed := strings.CutSuffix(record, failedMark)
	hash := hashOf(name)<<runBits | hashOf(name+" "+run)>>4<<1
	if failed {
		hash++
	}
	return hash
}

func (h *history) size() int {
	text, _ := json.Marshal(h) // nothing in it can fail
	return len(text)
}

func (h *history) packed() bool { return len(h.CreatedHashes)+len(h.FinishedHashes) > 0 }

// pack replaces the names by hashes, unless there is little to gain.
func (h history) pack() history {
	if !h.packed() && h.size() <= worthPacking {
		return h
	}
	packed := history{CreatedHashes: slices.Clone(h.CreatedHashes), FinishedHashes: slices.Clone(h.FinishedHashes)}
	for _, name := range h.Created {
		packed.CreatedHashes = append(packed.CreatedHashes, hashOf(name))
	}
	for name, record := range h.Finished {
		packed.FinishedHashes = append(packed.FinishedHashes, finishedHash(name, record))
	}
	slices.Sort(packed.CreatedHashes)
	slices.Sort(packed.FinishedHashes)
	packed.FinishedHashes = slices.Compact(packed.FinishedHashes)
	return packed
}

// end says whether a Job's end is on record, whether that is the end of this very run, and how it was.
func (h *history) end(name, run string) (known, same, failed bool) {
	if record := h.Finished[name]; record != "" {
		last, failed := strings.CutSuffix(record, failedMark)
		return true, last == run, failed
	}
	if ends := h.hashedEnds(name, run); len(ends) > 0 {
		return true, ends[0]&^1 == finishedHash(name, run), ends[0]&1 == 1
	}
	return false, false, false
}

// hashedEnds returns the entry for a run, or else all that may be the Job's, since names can share a hash.
func (h *history) hashedEnds(name, run string) hashes {
	if len(h.FinishedHashes) == 0 {
		return nil
	}
	if same := h.FinishedHashes.from(finishedHash(name, run), 2); len(same) > 0 {
		return same
	}
	return h.FinishedHashes.from(hashOf(name)<<runBits, 1<<runBits)
}

// loadHistory reads the part's history, once for a work.
func (w *work) loadHistory() error {
	if w.history != nil {
		return nil
	}
	loaded := &history{}
	if err := w.State.Load(loaded); err != nil {
		return err
	}
	w.history, w.created = loaded, nil
	return nil
}

// rewriteHistory stores what change makes of w.history. If the primary is short of room it
// packs that, and if need be the histories of the other parts too.
func (w *work) rewriteHistory(change func(next *history)) error {
	w.pass.recording.Lock()
	defer w.pass.recording.Unlock()
	w.history = nil
	if err := w.loadHistory(); err != nil {
		return err
	}
	before, next := w.history, *w.history
	change(&next)
	if reflect.DeepEqual(*before, next) {
		return nil
	}
	if before.packed() || !w.hasRoom(next.size()-before.size()) {
		next = next.pack()
	}
	growth := next.size() - before.size()
	for i := 0; i < len(w.pass.parts) && growth > 0 && !w.hasRoom(growth); i++ {
		other, entry := history{}, primary.Entry{Session: w.primary, Name: w.pass.parts[i].entry()}
		if !w.pass.parts[i].Stores || entry.Name == w.State.Name || entry.Load(&other) != nil || other.size() <= worthPacking {
			continue
		}
		if err := entry.Save(other.pack()); err != nil {
			return err
		}
	}
	w.history = nil
	return w.State.Save(next)
}

func (w *work) hasRoom(bytes int) bool {
	for key, value := range w.primary.Latest().GetAnnotations() {
		bytes += len(key) + len(value)
	}
	return bytes <= roomForNames
}

// hashes is a sorted list. It is stored as the differences between neighbours, which are short.
type hashes []uint64

// from returns those among the n values that begin with first.
func (all hashes) from(first, n uint64) hashes {
	i, _ := slices.BinarySearch(all, first)
	j, _ := slices.BinarySearch(all, first+n)
	return all[i:j]
}

// MarshalText implements encoding.TextMarshaler.
func (all hashes) MarshalText() ([]byte, error) {
	var data []byte
	var last uint64
	for _, hash := range all {
		data, last = binary.AppendUvarint(data, hash-last), hash
	}
	return base64.StdEncoding.AppendEncode(nil, data), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (all *hashes) UnmarshalText(text []byte) error {
	data, err := base64.StdEncoding.AppendDecode(nil, text)
	for last := uint64(0); err == nil && len(data) > 0; {
		difference, n := binary.Uvarint(data)
		if n <= 0 || last+difference < last {
			return errors.New("its list of hashes is malformed")
		}
		data, last = data[n:], last+difference
		*all = append(*all, last)
	}
	return err
}

// storedName is how the primary's state names an object.
func storedName(key client.ObjectKey) string { return key.Namespace + "/" + key.Name }

func storedKey(name string) (key client.ObjectKey) {
	key.Namespace, key.Name, _ = strings.Cut(name, "/")
	return key
}
