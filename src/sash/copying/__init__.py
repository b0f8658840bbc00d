"""Steps that only move cells: from one layout to another, and between an array and strips of its border."""
