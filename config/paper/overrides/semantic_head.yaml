model: {semantic_head: true}
