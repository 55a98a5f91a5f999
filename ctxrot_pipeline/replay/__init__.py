"""What recorded sessions would have read and cost under each context policy. No model is called."""
