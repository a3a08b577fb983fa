"""Files and templates in, checked samples out."""
