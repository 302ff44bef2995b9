//go:build linux

package main

import (
	"context"
	"log"

	"dormouse.dev/dormouse/test/internal/kit"
)

func race(ctx context.Context, cluster *kit.Cluster) ([]figure, error) {
	result, err := kit.Race{Apps: 5, Cycles: 100, Connections: 5000}.Run(ctx, cluster, "race")
	if err != nil {
		return nil, err
	}
	for _, lost := range result.Lost {
		log.Print("lost: ", lost)
	}
	return []figure{
		{"connections", float64(result.Connections), atLeast(5000)},
		{"lost", float64(len(result.Lost)), atMost(0)},
		{"cycles", float64(result.Cycles), atLeast(100)},
		{"drains", float64(result.Drains), nil},
	}, nil
}
