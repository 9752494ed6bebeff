"""Users' data: frozen copies that keep their labels, and the checks that name a bad entry."""
