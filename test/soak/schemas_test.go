package soak_test

import (
	"maps"
	"slices"
	"sync"
)

// schemas is what tasks work on: one schema for each life of an App.
type schemas struct {
	mu     sync.Mutex
	byLife map[string]schema
}

type schema struct {
	setUp   bool
	version string
	halfway []string // the migrations that are neither finished nor undone
	edits   int
}

func (s *schemas) edit(life string, change func(*schema)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.byLife[life]
	now.halfway = slices.Clone(now.halfway)
	now.edits++
	change(&now)
	s.byLife[life] = now
}

// step takes a migration one of its two steps on.
func (s *schema) step(key string) (done bool) {
	if slices.Contains(s.halfway, key) {
		s.undo(key)
		s.version = key
	} else if s.version != key {
		s.halfway = append(s.halfway, key)
	}
	return s.version == key
}

func (s *schema) undo(key string) {
	s.halfway = slices.DeleteFunc(s.halfway, func(other string) bool { return other == key })
}

func (s *schemas) describe(life string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.byLife[life]
	text := now.version
	if now.setUp {
		text = "set up, " + text
	}
	for _, key := range now.halfway {
		text += ", halfway to " + key
	}
	return text
}

func (s *schemas) all() map[string]schema {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.byLife)
}

func (s *schemas) changedSince(saved map[string]schema, life string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byLife[life].edits != saved[life].edits
}

func (s *schemas) restore(saved map[string]schema) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.byLife, saved)
}
