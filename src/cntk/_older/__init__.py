"""What scripts written before CNTK 2.7, or by accident of its imports, expect to find. Our own code never uses it."""
