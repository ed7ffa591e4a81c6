"""One search core for recall, tools, knowledge and memory. Import the module you need: numpy loads with most."""
