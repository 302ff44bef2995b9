package main

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strconv"
)

type item struct {
	name  string
	cents int
}

// heap is full of pointers, as a real program's is, so each garbage collection reads all of it.
var heap = map[string]*item{}

// fillHeap gives each process other contents.
func fillHeap(entries int) {
	for i := range entries {
		heap["sku-"+strconv.Itoa(i)] = &item{name: fmt.Sprintf("Product number %032x", rand.Uint64()), cents: i}
	}
}

// sumOfHeap reads every entry.
func sumOfHeap() []byte {
	var sum uint32
	for key, found := range heap {
		sum += crc32.ChecksumIEEE([]byte(key+found.name)) + uint32(found.cents)
	}
	return fmt.Append(nil, sum)
}

func anyItem() []byte { return fmt.Append(nil, heap["sku-"+strconv.Itoa(rand.IntN(len(heap)+1))]) }
