#!/bin/sh
echo 'waiting for ever'
sleep 600
