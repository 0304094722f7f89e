"""The routes of the pages, a module for each page or group of pages."""
