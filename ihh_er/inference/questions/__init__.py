"""The verbs that ask questions: from a question, to an estimate, to its interval."""
