package rtype

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

// Package json chooses how to encode a type once, by the methods that it and its parts then have. So it would miss
// a MarshalJSON, MarshalText or IsZero that a later cell adds. This file empties the sync.Maps that hold its choices.
// They are private, so they are found among the program's variables, as those that know a type it has just encoded.

// encoded is a type that only jsonCaches encodes.
type encoded struct{}

var jsonCaches = sync.OnceValue(func() (caches []*sync.Map) {
	_, _ = json.Marshal(encoded{})
	for _, m := range syncMaps() {
		if choice, found := m.Load(reflect.TypeFor[encoded]()); found && choice != nil {
			t := reflect.TypeOf(choice)
			if t.Kind() == reflect.Pointer {
				t = t.Elem()
			}
			if strings.HasPrefix(t.PkgPath(), "encoding/json") {
				caches = append(caches, m)
			}
		}
	}
	return caches
})

// forgetEncoders drops all of json's choices, since that for a struct or a slice holds those for its parts.
func forgetEncoders() {
	for _, cache := range jsonCaches() {
		cache.Clear()
	}
}

// zeroLandmark is among the variables that start as zero and hold pointers, as a sync.Map is.
var zeroLandmark *byte

// syncMaps returns the program's variables of that type which have been used. They are known by the words
// that all such maps share, such as the address of the hash function.
//
//go:nocheckptr
//go:norace
func syncMaps() (found []*sync.Map) {
	const size = int(unsafe.Sizeof(sync.Map{}) / wordSize)
	var samples [2]sync.Map
	for i := range samples {
		samples[i].Store(i, i)
	}
	first, second := (*[size]uintptr)(unsafe.Pointer(&samples[0])), (*[size]uintptr)(unsafe.Pointer(&samples[1]))
	var addresses []int
	for i, word := range first {
		if word > leastAddress && word == second[i] {
			addresses = append(addresses, i)
		}
	}
	start, end, known := uintptr(lastModule.bss), uintptr(lastModule.ebss), uintptr(unsafe.Pointer(&zeroLandmark))
	if len(addresses) == 0 || known < start || known >= end {
		return nil
	}
	words := unsafe.Slice((*uintptr)(lastModule.bss), (end-start)/wordSize)
	for at := range len(words) - size + 1 {
		if !slices.ContainsFunc(addresses, func(i int) bool { return words[at+i] != first[i] }) {
			found = append(found, (*sync.Map)(unsafe.Pointer(&words[at])))
		}
	}
	return found
}
