package standard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

const timeoutPort = "timeout"

type collectSettings struct {
	TimeoutSeconds int64 `json:"timeoutSeconds" default:"300" minimum:"1" maximum:"86400" description:"A group that is not whole by then leaves by the output timeout."`
	MaxGroups      int   `json:"maxGroups" default:"100" minimum:"1" maximum:"10000"`
}

type collectItem struct {
	splitItem
	GroupKey string `json:"groupKey" description:"Defaults to the id of the run."`
}

type collected struct {
	withContext
	GroupKey string        `json:"groupKey"`
	Items    []value.Value `json:"items"`
}

// pendingGroup is a group that is still waiting for some of its items.
type pendingGroup struct {
	withContext
	total, size int
	items       map[int]value.Value
	// complete is closed when the last item has arrived.
	complete chan struct{}
}

func (g *pendingGroup) result(key string) collected {
	whole := collected{withContext: g.withContext, GroupKey: key}
	for _, index := range slices.Sorted(maps.Keys(g.items)) {
		whole.Items = append(whole.Items, g.items[index])
	}
	return whole
}

type collector struct {
	collectSettings
	node   *component.Instance
	late   *component.Out[collected]
	mu     sync.Mutex
	groups map[string]*pendingGroup
}

// add adds an item to its group, and returns the group if it is now complete.
func (c *collector) add(ctx context.Context, key string, in collectItem) (*pendingGroup, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	group := c.groups[key]
	switch {
	case in.Index >= in.Total || group != nil && group.total != in.Total:
		return nil, invalid(errors.New("index must be below total, and total the same for a whole group"))
	case group == nil && len(c.groups) >= c.MaxGroups:
		return nil, component.Retryable(component.Coded(
			component.CodeOverloaded,
			fmt.Errorf("%d groups are waiting for items; raise maxGroups", c.MaxGroups),
		))
	case group == nil:
		group = &pendingGroup{withContext: in.withContext, total: in.Total, items: map[int]value.Value{}, complete: make(chan struct{})}
		// The run of the first item lasts as long as the group, so that it cannot end well with items left behind.
		c.node.Detach(ctx, func(ctx context.Context) { c.await(ctx, key, group) })
		c.groups[key] = group
	}
	if earlier, repeated := group.items[in.Index]; repeated {
		if !earlier.Equal(in.Item) {
			return nil, invalid(fmt.Errorf("the group already has another item with the index %d; give each split its own groupKey", in.Index))
		}
		return nil, nil
	}
	size := group.size + in.Item.Size()
	if size > value.MaxSize {
		return nil, value.ErrTooLarge
	}
	c.node.Charge(size - group.size)
	group.size = size
	group.items[in.Index] = in.Item
	if len(group.items) < group.total {
		return nil, nil
	}
	close(group.complete)
	delete(c.groups, key)
	return group, nil
}

// await waits for a group to be complete. If it is not in time, it leaves by the output timeout, or else fails the run.
func (c *collector) await(ctx context.Context, key string, group *pendingGroup) {
	timeout := time.Duration(c.TimeoutSeconds) * time.Second
	select {
	case <-group.complete:
	case <-ctx.Done():
	case <-time.After(timeout):
	}
	c.mu.Lock()
	waiting := c.groups[key] == group
	if waiting {
		delete(c.groups, key)
	}
	c.node.Charge(-group.size)
	c.mu.Unlock()
	switch {
	case !waiting:
	case c.node.Connected(timeoutPort):
		_, _ = c.late.Emit(ctx, group.result(key))
	default:
		c.node.Fail(ctx, component.Coded(component.CodeTimeout, fmt.Errorf(
			"only %d of %d items came within %s; raise timeoutSeconds, or give the output timeout an edge",
			len(group.items), group.total, timeout)))
	}
}

func collect(n *component.Node, settings collectSettings) error {
	component.InstanceOf(n).Volatile = true
	component.InstanceOf(n).GroupField = "groupKey"
	out := component.Output[collected](n, "response")
	c := &collector{
		collectSettings: settings,
		node:            component.InstanceOf(n),
		late:            component.Output[collected](n, timeoutPort),
		groups:          map[string]*pendingGroup{},
	}
	component.Input(n, "item", func(ctx context.Context, in collectItem) (value.Value, error) {
		if in.GroupKey == "" {
			in.GroupKey = component.RunID(ctx)
		}
		whole, err := c.add(ctx, in.GroupKey, in)
		if whole == nil {
			return value.Value{}, err
		}
		return out.Emit(ctx, whole.result(in.GroupKey))
	})
	return nil
}
