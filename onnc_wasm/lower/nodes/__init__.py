"""What holds for a node of any operator: its schema, its lowering and its values' kinds."""
