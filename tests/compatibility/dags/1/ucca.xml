<root annotationID="0" passageID="7">
<attributes userID="1" />
<layer layerID="0"><attributes />
<node ID="0.1" type="Word"><attributes paragraph="1" text="Renée" /></node>
<node ID="0.2" type="Word"><attributes paragraph="1" text="sang" /></node>
<node ID="0.3" type="Word"><attributes paragraph="1" text="and" /></node>
<node ID="0.4" type="Word"><attributes paragraph="1" text="left" /></node>
<node ID="0.5" type="Punctuation"><attributes paragraph="1" text="." /></node>
<node ID="0.6" type="Word"><attributes paragraph="2" text="Rain" /></node>
<node ID="0.7" type="Word"><attributes paragraph="2" text="fell" /></node>
<node ID="0.8" type="Punctuation"><attributes paragraph="2" text="!" /></node>
</layer>
<layer layerID="1"><attributes />
<node ID="1.1" type="FN"><attributes />
<edge toID="1.2" type="H"><attributes /></edge>
<edge toID="1.5" type="L"><attributes /></edge>
<edge toID="1.6" type="H"><attributes /></edge>
<edge toID="1.9" type="U"><attributes /></edge>
<edge toID="1.10" type="H"><attributes /></edge>
<edge toID="1.13" type="U"><attributes /></edge></node>
<node ID="1.2" type="FN"><attributes uncertain="True" /><extra remarks="checked" />
<edge toID="1.3" type="A"><attributes /></edge>
<edge toID="1.4" type="P"><attributes /></edge></node>
<node ID="1.3" type="FN"><attributes />
<edge toID="0.1" type="Terminal"><attributes /></edge></node>
<node ID="1.4" type="FN"><attributes />
<edge toID="0.2" type="Terminal"><attributes /></edge></node>
<node ID="1.5" type="FN"><attributes />
<edge toID="0.3" type="Terminal"><attributes /></edge></node>
<node ID="1.6" type="FN"><attributes />
<edge toID="1.3" type="A"><attributes remote="True" /></edge>
<edge toID="1.7" type="P"><attributes /></edge>
<edge toID="1.8" type="A"><attributes /></edge></node>
<node ID="1.7" type="FN"><attributes />
<edge toID="0.4" type="Terminal"><attributes /></edge></node>
<node ID="1.8" type="FN"><attributes implicit="True" /></node>
<node ID="1.9" type="PNCT"><attributes />
<edge toID="0.5" type="Terminal"><attributes /></edge></node>
<node ID="1.10" type="FN"><attributes />
<edge toID="1.11" type="A"><attributes /></edge>
<edge toID="1.12" type="P"><attributes /></edge></node>
<node ID="1.11" type="FN"><attributes />
<edge toID="0.6" type="Terminal"><attributes /></edge></node>
<node ID="1.12" type="FN"><attributes />
<edge toID="0.7" type="Terminal"><attributes /></edge></node>
<node ID="1.13" type="PNCT"><attributes />
<edge toID="0.8" type="Terminal"><attributes /></edge></node>
<node ID="1.14" type="LKG"><attributes />
<edge toID="1.5" type="LR"><attributes /></edge>
<edge toID="1.2" type="LA"><attributes /></edge>
<edge toID="1.6" type="LA"><attributes /></edge></node>
</layer>
</root>
