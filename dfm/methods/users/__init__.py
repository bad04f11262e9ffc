"""Users' own classes, lifted to the stages' contracts. docs/stages.md says what they offer."""
