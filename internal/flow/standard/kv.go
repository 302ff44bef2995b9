package standard

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

type kvSettings struct {
	PrimaryKey string `json:"primaryKey" default:"id" description:"The field of a document that is its key."`
	MaxRecords int    `json:"maxRecords" default:"100" minimum:"1" maximum:"10000"`
}

type kvChange struct {
	withContext
	Operation string      `json:"operation" default:"store" enum:"store,delete"`
	Document  value.Value `json:"document" required:"true"`
}

type kvChanged struct {
	withContext
	Key string `json:"key"`
}

type kvQuery struct {
	withContext
	Query string `json:"query" description:"An expression with no braces, in which $ is the document. Defaults to all."`
}

type kvRecord struct {
	Key      string      `json:"key"`
	Document value.Value `json:"document"`
}

type kvResults struct {
	withContext
	Results []kvRecord `json:"results"`
	Count   int        `json:"count"`
}

// keyValue keeps each document as JSON under its key in status.metadata.
func keyValue(n *component.Node, settings kvSettings) error {
	transform(n, "store", "store_ack", func(ctx context.Context, in kvChange) (kvChanged, error) {
		key := in.Document.Get(settings.PrimaryKey).Text()
		if key == "" {
			return kvChanged{}, invalid(fmt.Errorf("the document has no %s; add it, or change primaryKey", settings.PrimaryKey))
		}
		return kvChanged{in.withContext, key}, n.UpdateMetadata(ctx, func(records map[string]string) error {
			delete(records, key)
			if in.Operation == "delete" {
				return nil
			}
			records[key] = in.Document.String()
			if len(records) > settings.MaxRecords {
				return fmt.Errorf("it holds %d documents already; delete some, or raise maxRecords", settings.MaxRecords)
			}
			return nil
		})
	})
	transform(n, "query", "query_result", func(ctx context.Context, in kvQuery) (kvResults, error) {
		found := kvResults{withContext: in.withContext}
		query, err := compileQuery("query", cmp.Or(in.Query, "true"))
		if err != nil {
			return found, err
		}
		// An update that changes nothing bypasses the cache, so the query sees what any replica has stored.
		var records map[string]string
		err = n.UpdateMetadata(ctx, func(latest map[string]string) error {
			records = latest
			return nil
		})
		if err != nil {
			return found, err
		}
		for _, key := range slices.Sorted(maps.Keys(records)) {
			document, _ := value.Parse([]byte(records[key]))
			matches, err := query.Eval(document)
			if err != nil {
				return found, fmt.Errorf("the document %s: %w", key, err)
			}
			if matches.Truthy() {
				found.Results = append(found.Results, kvRecord{key, document})
				found.Count++
			}
		}
		return found, nil
	})
	return nil
}
