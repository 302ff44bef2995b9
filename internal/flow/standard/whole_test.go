package standard_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"dormouse.dev/dormouse/internal/flow/flowtest"
	"dormouse.dev/dormouse/internal/flow/value"
)

func TestAComponentDoesTheWholeJobOrFails(t *testing.T) {
	notText := quote("caf\xe9")
	for _, c := range []struct{ component, settings, data, want string }{
		{"csv_decode", "", `{"encoded":` + quote("n\n"+strings.Repeat("1\n", 15_001)) + `}`, `"count":15001`},
		{"csv_decode", "maxRows: 2", `{"encoded":"n\n1\n2"}`, `"count":2`},
		{"csv_decode", "maxRows: 2", `{"encoded":"n\n1\n2\n3"}`, "more rows than maxRows, which is 2"},
		{
			"csv_decode", "allowRagged: true", `{"encoded":"a,b\n1\n2,3,4,,"}`,
			`[{"a":"1","b":"","column3":""},{"a":"2","b":"3","column3":"4"}]`,
		},
		{"text_chunk", "chunkSize: 1", `{"text":"` + strings.Repeat("x", 501) + `"}`, `"count":501`},
		{"text_chunk", "chunkSize: 1, maxChunks: 2", `{"text":"abc"}`, "more pieces than maxChunks, which is 2"},
		{"text_chunk", "", `{"text":` + notText + `}`, "not UTF-8"},
		{"json_decode", "", `{"encoded":` + quote("\"caf\xe9\"") + `}`, "not UTF-8"},
		{"json_encode", "", `{"document":[` + notText + `]}`, "not UTF-8"},
		{"js_eval", "script: return input", `{"inputData":` + notText + `}`, "not UTF-8"},
		{"js_eval", `script: "return new Map([[1, 2]])"`, `{}`, "a Map or a Set"},
		{"js_eval", `script: "return [new Set([1])]"`, `{}`, "a Map or a Set"},
		{"js_eval", `script: "return {total: 1 + undefined}"`, `{}`, "the number NaN"},
	} {
		flowtest.Contains(t, single(t, c.component, c.settings, "request", "response")(c.data), c.want)
	}
}

func TestQuotedCellsAreReadAsWritten(t *testing.T) {
	decode := single(t, "csv_decode", "delimiter: comma", "request", "response")
	rapid.Check(t, func(t *rapid.T) {
		cells := rapid.SliceOfN(rapid.StringOf(rapid.RuneFrom([]rune("a,\"\r\n "))), 1, 5).Draw(t, "cells")
		end := rapid.SampledFrom([]string{"\n", "\r\n", "\r\n\r\n", "\n,,\r\n"}).Draw(t, "end")
		text := "id,a,b" + end
		for _, cell := range cells {
			quoted := `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
			text += "1," + quoted + "," + quoted + end
		}
		got := decode(`{"encoded":` + quote(text) + `}`)
		table, _ := value.Parse([]byte(got))
		rows := table.Get("rows").Items()
		if len(rows) != len(cells) {
			t.Fatalf("%q gave %s", text, got)
		}
		for i, cell := range cells {
			if rows[i].Get("a").Text() != cell || rows[i].Get("b").Text() != cell {
				t.Errorf("%q came as %s", cell, rows[i])
			}
		}
	})
}

func TestCollectDropsNoItemInSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := flowtest.New(t).Run("nodes: [{name: a, component: collect}]")
		for range 2 {
			if _, err := b.Send(t.Context(), "a:item", `{"groupKey":"k","item":1,"index":0,"total":2}`); err != nil {
				t.Fatal(err)
			}
		}
		_, err := b.Send(t.Context(), "a:item", `{"groupKey":"k","item":2,"index":0,"total":2}`)
		flowtest.Contains(t, fmt.Sprint(err), "already has another item with the index 0")
		_ = b.Drain(t.Context())
		runs := b.Runs(flowtest.Name)
		flowtest.Contains(t, fmt.Sprint(runs[len(runs)-1].Failures), "node a: only 1 of 2 items came within 5m0s")
	})
}
