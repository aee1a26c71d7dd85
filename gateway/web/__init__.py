"""The dashboard and the HTML reports. They draw what analysis/ computes."""
