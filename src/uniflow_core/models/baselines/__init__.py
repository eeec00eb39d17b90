"""The methods without weights that the paper compares with: ICP-Flow, NSFP and FastNSF."""
