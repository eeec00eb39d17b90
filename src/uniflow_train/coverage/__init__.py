"""Motion coverage: datasets as Bags of Flow Vectors, and how well one covers another."""
