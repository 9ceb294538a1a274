"""The ticks/s sweep."""
