package engine

import "fmt"

// gatheringEdge leads to a node that gathers messages in one replica's memory.
type gatheringEdge struct {
	*edge
	// keyed is set if its messages may name their group, so that one group can span several runs.
	keyed bool
}

// checkGathering reports each node that would get the messages of one group on different replicas.
func (c *compiler) checkGathering() {
	if len(c.gathering) == 0 || c.Replicated == nil || !c.Replicated() {
		return
	}
	for _, e := range c.gathering {
		if source := c.spreadingNode(e); source != "" {
			c.report(e.to.name, e.id, fmt.Errorf(
				"%s gathers messages in one replica's memory, and those from the node %s can come to any; set replicas to 1 in the FlowModule %s",
				e.to.instance.component, source, c.Module))
		}
	}
}

// spreadingNode returns a node upstream of e from which one group's messages can come to different replicas, or "". A run
// stays on its replica until it comes back from another module. Of all triggers, only HTTP starts runs on every replica.
func (c *compiler) spreadingNode(e gatheringEdge) string {
	for _, spec := range c.source.Spec.Nodes {
		candidate := c.nodes[spec.Name]
		serves := candidate.instance != nil && candidate.instance.built.HTTP != nil
		if candidate.module == c.Module && (!serves || !e.keyed) {
			continue
		}
		reached := map[*node]bool{}
		candidate.visit(reached)
		if reached[e.from] {
			return candidate.name
		}
	}
	return ""
}
