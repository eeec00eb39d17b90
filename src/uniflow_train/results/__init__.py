"""What is made of a run: flow bags, hindsight, maps, exports and pictures."""
