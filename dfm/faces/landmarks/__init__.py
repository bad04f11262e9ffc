"""The sparse face model of the thesis's chapter 7. docs/landmarks.md describes it."""
