"""The interactive viewer: Bokeh figures whose data a script draws in the browser, at the resolution of the screen."""
