"""The dashboard's charts, as plain data for `static/charts.js` to draw."""
