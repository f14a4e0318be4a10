ptf ~
~transmissivity      ~ ~storativity         ~
