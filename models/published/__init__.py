"""Files as exporters and optimisers write them, with every size left open."""
