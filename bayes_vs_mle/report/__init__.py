"""Tables, figures and pages. This layer draws results and does no inference."""
