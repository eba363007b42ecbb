"""What the table's rows point to, a module for each library. Each imports its library, so none is imported early."""
