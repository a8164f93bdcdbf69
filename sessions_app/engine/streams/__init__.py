"""Following turns as AG-UI events. What is stored is the truth, and drafts run ahead of it."""
